// A parent and a child that hang on pipes, sockets and file locks. Usage: descriptors MODE hang|fine
//
// In each healthy twin one side waits for stdin to close instead, and then everything finishes.
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common.h"

static int input, output, is_child;

static void *idle(void *arg) {
    static pthread_mutex_t mutex;
    static pthread_cond_t never;
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&never, &mutex);
    return arg;
}

static void connect_over_loopback(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, &address, size) || listen(listener, 1) || getsockname(listener, &address, &size) ||
        connect(ends[0], &address, size))
        exit(1);
    ends[1] = accept(listener, NULL, NULL);
    close(listener);
}

// Forks, and leaves each side an input from the other and an output to it.
static void split(void) {
    int down[2], up[2];
    if (strstr(mode, "unix") || strstr(mode, "tcp")) {
        if (strstr(mode, "tcp")) connect_over_loopback(down);
        else socketpair(AF_UNIX, SOCK_STREAM, 0, down);
        is_child = fork() == 0;
        input = output = down[is_child];
        close(down[!is_child]);
    } else {
        if (pipe(down) || pipe(up)) exit(1);
        is_child = fork() == 0;
        input = (is_child ? down : up)[0];
        output = (is_child ? up : down)[1];
        close((is_child ? down : up)[1]);
        close((is_child ? up : down)[0]);
    }
    // A second thread makes each blocked call hold a reference to its file, which must be counted.
    pthread_t thread;
    if (is_child) pthread_create(&thread, NULL, idle, NULL);
}

// `extra` is one more descriptor to watch, or -1.
STEP void receive(int extra) {
    if (is("poll")) {
        poll((struct pollfd[]){{input, POLLIN}, {extra, POLLIN}}, 2, -1);
    } else if (is("select")) {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(input, &set);
        if (extra >= 0) FD_SET(extra, &set);
        select(input + 1, &set, NULL, NULL, NULL);
    } else if (is("epoll")) {
        int set = epoll_create1(0);
        struct epoll_event event = {.events = EPOLLIN};
        epoll_ctl(set, EPOLL_CTL_ADD, input, &event);
        epoll_ctl(set, EPOLL_CTL_ADD, extra, &event);
        epoll_wait(set, &event, 1, -1);
    } else if (extra >= 0) {
        wait_for_stdin();
    } else {
        char byte;
        KEEP(read(input, &byte, 1));
    }
    KEEP(0);
}

STEP void flood(void) {
    static char block[4096];
    for (int i = 0; i < 16384; i++) KEEP(write(output, block, sizeof block));
}

static void drain(void) {
    static char block[65536];
    wait_for_stdin();
    while (read(input, block, sizeof block) > 0) {}
}

STEP void wait_for_child(void) { KEEP(wait(NULL)); }

STEP void lock_file(const char *path, int byte) {
    int file = open(path, O_RDWR);
    struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    KEEP(is("flock") ? flock(file, LOCK_EX) : fcntl(file, is("ofd") ? F_OFD_SETLKW : F_SETLKW, &range));
}

int main(int argc, char **argv) {
    begin(argc, argv);
    if (is("flock") || is("fcntl") || is("ofd")) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(tmpfile()));
        split();
        if (is_child) receive(-1), ready();
        lock_file(path, 7);
        if (is_child) return 0;
        close(output);
        if (hang) wait_for_child();
        else wait_for_stdin();
        return 0;
    }
    if (is("own")) {
        // In the twin this is how a signal handler would wake an event loop, which nothing else ends.
        int ends[2];
        if (pipe(ends)) return 1;
        if (!hang) fcntl(ends[1], F_SETFL, O_NONBLOCK);
        input = ends[0];
        ready();
        receive(-1);
    }
    split();
    if (is("timeout-unix") && !is_child && !hang)
        setsockopt(input, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){600}, sizeof(struct timeval));
    if (is_child) ready();
    if (is("outsider") && !hang) {
        // A grandchild whose parent has gone is no descendant, but it holds the child's writing end.
        if (is_child && fork() == 0) {
            if (fork() == 0) wait_for_stdin();
            _exit(0);
        }
        if (is_child) wait(NULL), puts("ORPHANED"), fflush(stdout);
        receive(-1);
    } else if (strstr(mode, "full")) {
        if (!is_child && !hang) drain();
        else if (is_child || !is("full-wait")) flood();
        if (!is_child) wait_for_child();
    } else {
        receive(hang || is_child || is("timeout-unix") ? -1 : 0);
    }
    return 0;
}
