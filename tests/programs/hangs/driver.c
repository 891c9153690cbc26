// A test double of libcuda.so.1 whose synchronization spins, as the real one does, for as long as it is told.
#include <time.h>

static double kernel_seconds;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

void set_kernel_milliseconds(int milliseconds) { kernel_seconds = milliseconds / 1e3; }

int cuCtxSynchronize(void) {
    for (double end = now() + kernel_seconds; now() < end;) {}
    return 0;
}
