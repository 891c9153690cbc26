// One thread for each kind of wait. Each blocks until main, which first reads a line, releases it.
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAITER(name) __attribute__((noinline)) static void *name(void *)

static pthread_mutex_t plain_mutex = PTHREAD_MUTEX_INITIALIZER, queue_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t signal_mutex = PTHREAD_MUTEX_INITIALIZER, robust_mutex, pi_mutex;
static pthread_rwlock_t table_rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static pthread_once_t setup_once = PTHREAD_ONCE_INIT;
static sem_t tokens;
static pthread_t threads[16];
static volatile long tids[16];
static int count, pipe_ends[2], child_pipe[2];
static volatile int has_work, done;
static pid_t child;

WAITER(on_mutex) { pthread_mutex_lock(&plain_mutex); done = 1; return nullptr; }
WAITER(on_robust) { pthread_mutex_lock(&robust_mutex); done = 1; return nullptr; }
WAITER(on_pi) { pthread_mutex_lock(&pi_mutex); done = 1; return nullptr; }
WAITER(on_rwlock) { pthread_rwlock_rdlock(&table_rwlock); done = 1; return nullptr; }
WAITER(on_semaphore) { sem_wait(&tokens); done = 1; return nullptr; }
WAITER(on_once) { pthread_once(&setup_once, abort); done = 1; return nullptr; }
WAITER(on_join) { pthread_join(threads[0], nullptr); done = 1; return nullptr; }
WAITER(on_pipe) { char byte; done = read(pipe_ends[0], &byte, 1); return nullptr; }
WAITER(on_child) { waitpid(child, nullptr, 0); done = 1; return nullptr; }
WAITER(on_sleep) { sleep(1000); done = 1; return nullptr; }
WAITER(on_condvar) {
    pthread_mutex_lock(&queue_mutex);
    while (!has_work) pthread_cond_wait(&work_arrived, &queue_mutex);
    pthread_mutex_unlock(&queue_mutex);
    return nullptr;
}
static void handle_signal(int) { pthread_mutex_lock(&signal_mutex); done = 1; }
WAITER(in_handler) { raise(SIGUSR1); done = 1; return nullptr; }

static bool sleeps(long tid) {
    char path[64], state = 0;
    std::snprintf(path, sizeof path, "/proc/self/task/%ld/stat", tid);
    FILE *stat = std::fopen(path, "r");
    if (!stat) return false;
    bool asleep = std::fscanf(stat, "%*d (%*[^)]) %c", &state) == 1 && state == 'S';
    std::fclose(stat);
    return asleep;
}

static void start(const char *name, void *(*body)(void *)) {
    static void *(*next)(void *);
    next = body;
    pthread_create(&threads[count], nullptr, [](void *) {
        void *(*mine)(void *) = next;
        tids[count] = syscall(SYS_gettid);
        return mine(nullptr);
    }, nullptr);
    pthread_setname_np(threads[count], name);
    // Twice in a row, so that a passing sleep on the way is not taken for the wait.
    for (int seen = 0; seen < 2; usleep(2000)) seen = tids[count] && sleeps(tids[count]) ? seen + 1 : 0;
    count++;
}

#define START(name) start(#name, name)

static void start_all_and_pause() {
    START(on_mutex), START(on_robust), START(on_pi), START(on_rwlock), START(on_semaphore), START(on_once);
    START(on_join), START(on_pipe), START(on_child), START(on_condvar), START(in_handler), START(on_sleep);
    std::puts("READY");
    std::fflush(stdout);
    // Polling keeps the trace growing, by which a test sees that the tracer has caught up.
    for (pollfd input{0, POLLIN}; poll(&input, 1, 20) == 0;) continue;
    std::getchar();
}

int main() {
    if (pipe(pipe_ends) || pipe(child_pipe)) return 2;
    char byte;
    if ((child = fork()) == 0) _exit(read(child_pipe[0], &byte, 1) != 1);
    pthread_mutexattr_t robust, inherits;
    pthread_mutexattr_init(&robust), pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_init(&inherits), pthread_mutexattr_setprotocol(&inherits, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&robust_mutex, &robust), pthread_mutex_init(&pi_mutex, &inherits);
    sem_init(&tokens, 0, 0);
    signal(SIGUSR1, handle_signal);
    pthread_mutex_t *mutexes[] = {&plain_mutex, &robust_mutex, &pi_mutex, &signal_mutex};
    for (auto mutex : mutexes) pthread_mutex_lock(mutex);
    pthread_rwlock_wrlock(&table_rwlock);
    pthread_once(&setup_once, start_all_and_pause);

    for (auto mutex : mutexes) pthread_mutex_unlock(mutex);
    pthread_rwlock_unlock(&table_rwlock);
    sem_post(&tokens);
    has_work = 1;
    pthread_cond_signal(&work_arrived);
    if (write(pipe_ends[1], "", 1) != 1 || write(child_pipe[1], "", 1) != 1) return 2;
    for (int i = 1; i < count - 1; i++) pthread_join(threads[i], nullptr);
    std::puts("DONE");
    std::fflush(stdout);
    std::getchar();
}
