// A native thread that takes the GIL again and again, and times its own waits.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);

static long waited_ns;

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

// A call in which the thread never slept did not wait, though it may have been preempted.
#define TIMED(call)                                                \
    do {                                                           \
        long slept = sleeps(), start = now_ns();                   \
        call;                                                      \
        long took = now_ns() - start;                              \
        if (sleeps() != slept) waited_ns += took;                  \
    } while (0)

static void *take_turns(void *rounds) {
    int state;
    TIMED(state = PyGILState_Ensure());
    for (long round = 0; round < (long)rounds; round++) {
        void *saved;
        TIMED(saved = PyEval_SaveThread());
        usleep(1000);
        TIMED(PyEval_RestoreThread(saved));
    }
    TIMED(PyGILState_Release(state));
    printf("WAITED %d %ld\n", gettid(), waited_ns);
    fflush(stdout);
    return NULL;
}

void measure(long rounds) {
    pthread_t thread;
    pthread_create(&thread, NULL, take_turns, (void *)rounds);
    pthread_join(thread, NULL);
}
