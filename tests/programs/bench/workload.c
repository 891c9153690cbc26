// Loops that stress one thing each. Usage: workload MODE [COUNT]
//
// For every line on stdin it runs for half a second and prints "result ROUND NANOSECONDS_PER_OPERATION".
// The modes "threads" and "processes" only park COUNT of those.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BATCH 256

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t pings[BATCH], pongs[BATCH];
static int count = 1;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void lock_and_unlock(int turn) { (void)turn, pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); }
static void system_call(int turn) { (void)turn, syscall(SYS_getppid); }
// With COUNT above 8, each wait is at another site than the last few, so none can be summed.
static void ping(int turn) { sem_post(&pings[turn % count]), sem_wait(&pongs[turn % count]); }

static void *pong(void *unused) {
    for (int turn = 0;; turn = (turn + 1) % BATCH) sem_wait(&pings[turn % count]), sem_post(&pongs[turn % count]);
    return unused;
}

static void *park(void *unused) {
    for (;;) sem_wait(&pings[0]);
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    if (argc > 2) count = atoi(argv[2]);
    for (int i = 0; i < BATCH; i++) sem_init(&pings[i], 0, 0), sem_init(&pongs[i], 0, 0);
    void (*operation)(int) = strcmp(argv[1], "locks") ? system_call : lock_and_unlock;
    pthread_t thread;
    if (!strcmp(argv[1], "ping-pong")) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_create(&thread, NULL, pong, NULL);
        operation = ping;
    } else if (!strcmp(argv[1], "processes")) {
        for (int i = 1; i < count; i++) if (fork() == 0) park(NULL);
    } else {
        // glibc skips the atomic instructions while a process has one thread.
        for (int i = 0; i < count; i++) pthread_create(&thread, NULL, park, NULL);
    }
    puts("READY");
    for (int round = 0; fflush(stdout) == 0 && getchar() == '\n'; round++) {
        double start = now(), operations = 0;
        for (; now() - start < 5e8; operations += BATCH) for (int turn = 0; turn < BATCH; turn++) operation(turn);
        printf("result %d %f\n", round, (now() - start) / operations);
    }
}
