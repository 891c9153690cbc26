// A profiler and just enough of a GPU driver to show the deadlock without a GPU.
//
// As in CUDA, a stream runs host callbacks on a thread of the driver's, and a call that synchronizes
// cannot go on until the stream has finished them.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static pthread_mutex_t stream_mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t kernel_started;
static volatile int profiling;

static void *run_stream(void *callback) {
    pthread_setname_np(pthread_self(), "gpu-stream");
    pthread_mutex_lock(&stream_mutex);
    sem_post(&kernel_started);
    usleep(500 * 1000);  // The kernel runs.
    ((void (*)(void))callback)();
    pthread_mutex_unlock(&stream_mutex);
    return NULL;
}

void launch_kernel(void (*when_done)(void)) {
    pthread_t stream;
    sem_init(&kernel_started, 0, 0);
    pthread_create(&stream, NULL, run_stream, when_done);
    pthread_detach(stream);
    while (sem_wait(&kernel_started)) {}
}

void start_profiler(void) {
    pthread_mutex_lock(&stream_mutex);  // Tracing can only start on an idle stream.
    profiling = 1;
    pthread_mutex_unlock(&stream_mutex);
}
