// Waits on one semaphore from two lines at the same stack depth, for times that differ ninefold.
// It prints the share of its waiting that it measured at the longer one.
#define _GNU_SOURCE
#include <semaphore.h>
#include <stdio.h>
#include <time.h>

static sem_t never;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noipa)) static double wait_for(double seconds) {
    double start = now(), end = start + seconds;
    struct timespec deadline = {(time_t)end, (end - (time_t)end) * 1e9};
    sem_clockwait(&never, CLOCK_MONOTONIC, &deadline);
    return now() - start;
}

__attribute__((noipa)) static double long_line(void) { return wait_for(2700e-6) + 1e-12; }
__attribute__((noipa)) static double short_line(void) { return wait_for(300e-6) + 1e-12; }

int main(void) {
    sem_init(&never, 0, 0);
    double longer = 0, shorter = 0;
    for (int round = 0; round < 2000; round++) longer += long_line(), shorter += short_line();
    printf("%f\n", longer / (longer + shorter));
}
