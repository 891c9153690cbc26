// Two threads idle on one condition. Before glibc 2.25 the second waits on a 2, as the waiters of a mutex do.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;

static void *worker(void *unused) {
    for (pthread_mutex_lock(&mutex);;) pthread_cond_wait(&work, &mutex);
    return unused;
}

static void *flusher(void *unused) {
    for (pthread_mutex_lock(&mutex);;) pthread_cond_wait(&work, &mutex), sync();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_create(&thread, NULL, flusher, NULL);
    puts("READY");
    fflush(stdout);
    pause();
}
