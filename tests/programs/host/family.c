// A grandchild execs from a thread other than its main one, and then loads a library and blocks in it.
// Usage: family LIBRARY
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char **arguments;

static void *replace_program(void *unused) {
    execl(arguments[0], arguments[0], arguments[1], "again", NULL);
    return unused;
}

int main(int argc, char **argv) {
    arguments = argv;
    if (argc == 3) {
        usleep(50000);
        ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "wait_in_plugin"))();
        return 0;
    }
    for (int generation = 0; generation < 2; generation++) {
        if (fork() != 0) return wait(NULL) < 0;
    }
    pthread_t thread;
    pthread_create(&thread, NULL, replace_program, NULL);
    pause();
}
