// Built with -DNAME=... under several names of one length, so that each takes the addresses of the last.
#include <pthread.h>
#include <time.h>

#define JOIN(name, suffix) name##suffix
#define NAMED(name, suffix) JOIN(name, suffix)

pthread_mutex_t NAMED(NAME, _mutex);

// Takes the mutex, and then waits for it in vain.
__attribute__((noipa)) int NAMED(NAME, _waits)(void) {
    struct timespec until;
    pthread_mutex_lock(&NAMED(NAME, _mutex));
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec += 20000000) / 1000000000, until.tv_nsec %= 1000000000;
    pthread_mutex_timedlock(&NAMED(NAME, _mutex), &until);
    return pthread_mutex_unlock(&NAMED(NAME, _mutex)) + 1;
}

int enter(void) { return NAMED(NAME, _waits)() + 1; }
