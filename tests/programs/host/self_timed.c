// Threads take turns at one mutex and add up how long each lock call took.
// Usage: self_timed THREADS ROUNDS HOLD_MICROSECONDS
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t ledger_mutex = PTHREAD_MUTEX_INITIALIZER;
static long rounds, hold_us, waited_ns, held_ns;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void *update_ledger(void *unused) {
    for (long round = 0; round < rounds; round++) {
        long asked = now();
        pthread_mutex_lock(&ledger_mutex);
        long taken = now();
        waited_ns += taken - asked;
        usleep(hold_us);
        held_ns += now() - taken;
        pthread_mutex_unlock(&ledger_mutex);
        usleep(hold_us / 2);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    int count = argc == 4 ? atoi(argv[1]) : 0;
    if (count < 1 || count > 64) return 2;
    rounds = atol(argv[2]), hold_us = atol(argv[3]);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, update_ledger, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%ld %ld\n", waited_ns, held_ns);
}
