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

static long waited_ns, doubtful_ns;

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static struct rusage usage(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

// A call in which the thread never slept did not wait. One in which it was also preempted waited for only
// a part of its time, and which part cannot be known from here.
#define TIMED(call)                                                      \
    do {                                                                 \
        struct rusage before = usage();                                  \
        long start = now_ns();                                           \
        call;                                                            \
        long took = now_ns() - start;                                    \
        struct rusage after = usage();                                   \
        if (after.ru_nvcsw == before.ru_nvcsw) break;                    \
        waited_ns += took;                                               \
        if (after.ru_nivcsw != before.ru_nivcsw) doubtful_ns += took;    \
    } while (0)

static void *take_turns(void *total_ms) {
    int state;
    TIMED(state = PyGILState_Ensure());
    for (int round = 0; round < 150 || waited_ns < (long)total_ms * 1000000; round++) {
        void *saved;
        TIMED(saved = PyEval_SaveThread());
        usleep(1000);
        TIMED(PyEval_RestoreThread(saved));
    }
    TIMED(PyGILState_Release(state));
    printf("WAITED %d %ld %ld\n", gettid(), waited_ns, doubtful_ns);
    fflush(stdout);
    return NULL;
}

// Returns once the thread has waited for this long in all.
void measure(long total_ms) {
    pthread_t thread;
    pthread_create(&thread, NULL, take_turns, (void *)total_ms);
    pthread_join(thread, NULL);
}
