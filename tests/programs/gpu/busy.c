/* A threaded program that aborts if anything disturbs its registers, its heap or its system calls.
 *
 * Each argument adds a kind of thread. For each byte on stdin it awaits CUPTI and launches a kernel. It ends
 * with stdin. With
 * `alone` before one kind, the main thread is of that kind and runs until it is killed. */
#define _GNU_SOURCE
#include <assert.h>
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "double.h"

enum { NAP_NS = 20000000, NAP_MS = 20 };
static _Atomic unsigned long rounds[16];

/* Keeps its state in vector registers, the flags and the red zone. */
__attribute__((noinline)) static double series(int terms) {
    volatile double in_red_zone = 0.5;
    double sum = 0, other = 1;
    for (int i = 1; i < terms; i++) sum += in_red_zone / i + other, other = -other * 0.999;
    return sum;
}

static void compute(void) {
    static volatile int terms = 200000;
    static __thread double expected;
    errno = 1234;
    double sum = series(terms);
    assert((expected == 0 || sum == expected) && errno == 1234);
    expected = sum;
}

static void allocate(void) {
    for (int size = 1; size < 100000; size += 97) {
        void *volatile block = malloc(size);
        free(block);
    }
}

static void nap(void) {
    uint64_t began = now();
    assert(nanosleep(&(struct timespec){0, NAP_NS}, NULL) == 0 && now() - began >= NAP_NS);
}

static void poll_nothing(void) { assert(poll(NULL, 0, NAP_MS) == 0); }

static void epoll_nothing(void) {
    int epoll = epoll_create1(0);
    assert(epoll_wait(epoll, &(struct epoll_event){0}, 1, NAP_MS) == 0 && close(epoll) == 0);
}

static void await_condition(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    uint64_t until = clock_ns(CLOCK_REALTIME) + NAP_NS;
    pthread_mutex_lock(&mutex);
    assert(pthread_cond_timedwait(&condition, &mutex, &(struct timespec){until / 1000000000, until % 1000000000}) == ETIMEDOUT);
    pthread_mutex_unlock(&mutex);
}

/* Blocks for good in a call that no thread may be taken from. */
static void lock_twice(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
}

static const struct {
    const char *name;
    void (*round)(void);
} KINDS[] = {{"compute", compute}, {"allocate", allocate},        {"sleep", nap},         {"poll", poll_nothing},
             {"epoll", epoll_nothing}, {"condvar", await_condition}, {"deadlock", lock_twice}};

static void *repeat(void *argument) {
    size_t kind = (size_t)argument;
    for (sigset_t mask;; rounds[kind]++) {
        KINDS[kind].round();
        pthread_sigmask(SIG_BLOCK, NULL, &mask);
        assert(!sigismember(&mask, SIGUSR1));
    }
}

int main(int count, char **arguments) {
    int alone = !strcmp(arguments[1], "alone"), started = 0;
    cuInit(0);
    puts("READY");
    fflush(stdout);
    for (size_t kind = 0; kind < sizeof KINDS / sizeof *KINDS; kind++)
        for (int i = 1; i < count; i++) {
            if (strcmp(arguments[i], KINDS[kind].name)) continue;
            if (alone) repeat((void *)kind);
            pthread_create(&(pthread_t){0}, NULL, repeat, (void *)kind);
            started |= 1 << kind;
        }
    ssize_t got;
    for (char byte; (got = read(0, &byte, 1)) > 0; puts("LAUNCHED"), fflush(stdout)) {
        while (!fakeProfiler()) usleep(1000);
        void (*describe)(char *) = dlsym(dlopen("libcupti.so.12", RTLD_LAZY), "doubleDescribe");
        for (char text[256]; describe(text), !strstr(text, "enabled=1");) usleep(1000);
        cuLaunchKernel((CUfunction) "injected", 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        cuCtxSynchronize();
    }
    /* No thread may be stranded. */
    for (int kind = 0; started >> kind; kind++)
        for (unsigned long seen = rounds[kind]; started >> kind & 1 && rounds[kind] < seen + 2;) usleep(1000);
    return got;
}
