// A profiler that notes its thread's details again for every event, under a lock that all threads share.
//
//   g++ -g -O2 -pthread examples/profiler_lock.cpp -o profiler_lock
//   sudo tracer run -o broken.pftrace --probe profiler_lock:record_event -- ./profiler_lock
//   sudo tracer run -o fixed.pftrace --probe profiler_lock:record_event -- ./profiler_lock --fixed
//   tracer diff broken.pftrace fixed.pftrace
//
// The first report names threads_mutex and the line that takes it. The fix notes each thread once.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

using Clock = std::chrono::steady_clock;

static std::mutex threads_mutex;
static std::map<pid_t, std::string> thread_names;
static bool fixed = false;

static void note_thread() {
    std::lock_guard<std::mutex> guard(threads_mutex);
    std::ifstream name("/proc/thread-self/comm");
    std::getline(name, thread_names[gettid()]);
}

extern "C" __attribute__((noipa)) void record_event(unsigned event) {
    static thread_local Clock::time_point times[1024];
    static thread_local bool noted = false;
    if (!(fixed && noted)) note_thread();
    noted = true;
    times[event % 1024] = Clock::now();
}

__attribute__((noipa)) static void run_operators(Clock::time_point end, unsigned *events) {
    unsigned event = 0;
    for (auto now = Clock::now(); now < end; now = Clock::now()) {
        while (Clock::now() < now + std::chrono::microseconds(10)) {} // the operator itself
        record_event(event++);
    }
    *events = event;
}

int main(int argc, char **argv) {
    int seconds = 2;
    for (int i = 1; i < argc; i++) {
        if (!std::strcmp(argv[i], "--fixed")) fixed = true;
        if (!std::strcmp(argv[i], "--seconds") && i + 1 < argc) seconds = std::atoi(argv[++i]);
    }
    auto end = Clock::now() + std::chrono::seconds(seconds);
    std::vector<unsigned> events(4);
    std::vector<std::thread> workers;
    for (unsigned &count : events) workers.emplace_back(run_operators, end, &count);
    unsigned long total = 0;
    for (size_t i = 0; i < workers.size(); i++) {
        workers[i].join();
        total += events[i];
    }
    std::printf("%lu events\n", total);
}
