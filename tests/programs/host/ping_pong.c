// Two threads on one CPU wake each other as fast as they can, and count how often they slept.
// Usage: ping_pong ROUNDS. It prints the count and the nanoseconds per round.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

static sem_t turns[2];
static long rounds, sleeps[2];

static void *play(void *argument) {
    long side = (long)argument;
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (long round = 0; round < rounds; round++) {
        sem_wait(&turns[side]);
        sem_post(&turns[!side]);
    }
    getrusage(RUSAGE_THREAD, &after);
    sleeps[side] = after.ru_nvcsw - before.ru_nvcsw;
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    rounds = atol(argv[1]);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    sem_init(&turns[0], 0, 1), sem_init(&turns[1], 0, 0);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    pthread_t threads[2];
    for (long side = 0; side < 2; side++) pthread_create(&threads[side], NULL, play, (void *)side);
    for (int side = 0; side < 2; side++) pthread_join(threads[side], NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    double ns = (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
    printf("%ld %.1f\n", sleeps[0] + sleeps[1], ns / rounds);
}
