// Three threads keep a ledger under one mutex, and a fourth obeys commands on stdin, one to a line.
// It prints "READY pid", and "DONE n." after its n-th command. Any harm to its sums ends it with status 3.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 3
#define APART __attribute__((noipa))

pthread_mutex_t ledger_mutex, first_mutex, second_mutex;
static long ledger, entries;
static atomic_long rounds[WORKERS];
static int (*synchronize)(void *);
static int rest_us;
static char **arguments;
static pthread_barrier_t both, farewell;

static void require(int holds, const char *what) {
    if (!holds) perror(what), _exit(3);
}

static pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, body, argument) == 0, "pthread_create");
    return thread;
}

APART long post_entry(long sum, long amount) {
    require(usleep(rest_us) == 0, "an interrupted sleep");
    return sum + amount;
}

APART long counted(long calls) { return post_entry(calls, 0) + 1; }

APART static void *keep_ledger(void *count) {
    prctl(PR_SET_NAME, "keeper");
    for (;; ++*(atomic_long *)count) {
        pthread_mutex_lock(&ledger_mutex);
        ledger = post_entry(ledger, 7);
        require(ledger == 7 * ++entries, "a wrong sum");
        pthread_mutex_unlock(&ledger_mutex);
        // If all rested this long, they would fall out of step and never meet at the mutex.
        if (synchronize && count == rounds) require(synchronize(NULL) == 0, "a wrong result");
        usleep(rest_us);
    }
    return NULL;
}

APART static void *take_both(void *flipped) {
    prctl(PR_SET_NAME, flipped ? "backward" : "forward");
    pthread_mutex_lock(flipped ? &second_mutex : &first_mutex);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(flipped ? &first_mutex : &second_mutex);
    return NULL;
}

static void *nothing(void *argument) { return argument; }

static void storm(int children) {
    for (int child = 0; child < children; child++) {
        pthread_join(start(nothing, NULL), NULL);
        if (fork() != 0) continue;
        if (child % 3 == 0) execl("/bin/true", "true", NULL);
        if (child % 3 == 1) start(nothing, NULL), start(nothing, NULL);
        _exit(0);
    }
    for (int status; children > 0; children--) require(wait(&status) > 0 && status == 0, "a harmed child");
}

// Kills the process at any system call that is newer than it, as a container's list of allowed calls does.
static void confine(void) {
    struct instruction { unsigned short code; unsigned char yes, no; unsigned value; };
    enum { LOAD = 0x20, IF_ABOVE = 0x25, IF_AT_LEAST = 0x35, RETURN = 0x06, SET_FILTER = 1, ALL_THREADS = 1 };
    struct instruction code[] = {
        {LOAD, 0, 0, 0}, {IF_ABOVE, 0, 2, SYS_rseq}, {IF_AT_LEAST, 1, 0, SYS_pidfd_send_signal},
        {RETURN, 0, 0, 0x80000000}, {RETURN, 0, 0, 0x7fff0000},
    };
    struct { unsigned short length; struct instruction *code; } filter = {5, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    require(syscall(SYS_seccomp, SET_FILTER, ALL_THREADS, &filter) == 0, "seccomp");
}

static void obey(const char *verb, const char *word) {
    static void *plugin;
    if (!strcmp(verb, "work")) {
        for (int worker = 0; worker < WORKERS; worker++)
            for (long goal = rounds[worker] + 5; rounds[worker] < goal;) usleep(2000);
    } else if (!strcmp(verb, "count")) {
        for (long calls = 0; calls < atol(word);) calls = counted(calls);
    } else if (!strcmp(verb, "lock")) {
        pthread_mutex_lock(&first_mutex), pthread_mutex_lock(&second_mutex);
        pthread_mutex_unlock(&second_mutex), pthread_mutex_unlock(&first_mutex);
        pthread_mutex_lock(&second_mutex), pthread_mutex_lock(&first_mutex);
        pthread_mutex_unlock(&first_mutex), pthread_mutex_unlock(&second_mutex);
    } else if (!strcmp(verb, "deadlock")) {
        pthread_barrier_init(&both, NULL, 3);
        start(take_both, NULL), start(take_both, "flipped");
        pthread_barrier_wait(&both);
    } else if (!strcmp(verb, "storm")) {
        storm(atoi(word));
    } else if (!strcmp(verb, "flood")) {
        // Each renaming is a record, and none is ever summed.
        for (long name = 0; name < atol(word); name++) prctl(PR_SET_NAME, "listener");
    } else if (!strcmp(verb, "confine")) {
        confine();
    } else if (!strcmp(verb, "load")) {
        require((plugin = dlopen(word, RTLD_NOW)) != NULL, word);
    } else if (!strcmp(verb, "call")) {
        ((void (*)(void))dlsym(plugin, word))();
    } else if (!strcmp(verb, "unload")) {
        dlclose(plugin);
    } else if (!strcmp(verb, "exec")) {
        require(execv(*word ? word : arguments[0], arguments) == 0, "exec");
    } else if (!strcmp(verb, "kill")) {
        kill(getpid(), SIGKILL);
    } else if (!strcmp(verb, "exit")) {
        _exit(0);
    } else {
        require(!strcmp(verb, "behead"), verb);
        pthread_barrier_wait(&farewell);
    }
}

static void *listen(void *unused) {
    prctl(PR_SET_NAME, "listener");
    // Unbuffered, so that an exec loses no command, and the count goes on after it.
    setvbuf(stdin, NULL, _IONBF, 0);
    int done = atoi(getenv("DONE") ?: "0");
    dprintf(1, done ? "DONE %d.\n" : "READY %d\n", done ?: getpid());
    for (char line[512], verb[16], word[512]; fgets(line, sizeof line, stdin); dprintf(1, "DONE %d.\n", done)) {
        word[0] = 0;
        sscanf(line, "%15s %511s", verb, word);
        sprintf(line, "%d", ++done), setenv("DONE", line, 1);
        obey(verb, word);
    }
    _exit(0);
    return unused;
}

// The argument, if any, is a libcuda whose cuStreamSynchronize one worker calls. REST_US slows all.
int main(int count, char **given) {
    arguments = given;
    rest_us = atoi(getenv("REST_US") ?: "1000");
    if (count > 1) synchronize = dlsym(dlopen(given[1], RTLD_NOW), "cuStreamSynchronize_ptsz");
    pthread_barrier_init(&farewell, NULL, 2);
    for (int worker = 0; worker < WORKERS; worker++) start(keep_ledger, &rounds[worker]);
    start(listen, NULL);
    pthread_barrier_wait(&farewell);
    pthread_exit(NULL);
}
