// Native code that python.py calls, with and without the GIL.
#include <future>
#include <mutex>
#include <semaphore.h>
#include <thread>
#include <unistd.h>

extern "C" int PyGILState_Ensure();
extern "C" void PyGILState_Release(int);

#define STEP extern "C" __attribute__((noipa))

static std::mutex state_mutex;

STEP void call_into_python() {
    PyGILState_Release(PyGILState_Ensure());
    __asm__ volatile("");
}

// Waits for a thread that needs the GIL or, in the healthy twin, for one that needs stdin to close.
STEP void await_worker(int hang, int joins) {
    std::promise<void> done;
    std::thread worker([&] {
        char byte;
        if (hang) call_into_python();
        else if (read(0, &byte, 1) < 0) _exit(1);
        done.set_value();
    });
    if (!joins) done.get_future().wait();
    worker.join();
}

STEP void lock_state() {
    state_mutex.lock();
    __asm__ volatile("");
}

STEP void unlock_state() { state_mutex.unlock(); }

static sem_t initializing;

STEP int build_table(int hang) {
    sem_post(&initializing);
    char byte;
    if (hang) lock_state();
    else if (read(0, &byte, 1) < 0) _exit(1);
    return 42;
}

STEP int lookup(int hang) {
    static int table = build_table(hang);
    return table;
}

STEP void lookup_under_lock(int hang) {
    sem_init(&initializing, 0, 0);
    std::lock_guard<std::mutex> guard(state_mutex);
    std::thread(lookup, hang).detach();
    while (sem_wait(&initializing)) {}
    lookup(hang);
}
