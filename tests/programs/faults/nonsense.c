// Threads with hostile names wait on futexes amid nonsense, with a stack pointer into more of it.
// After a line on stdin they make 500 waits each, and then go on for ever.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4
#define WORDS 8192

static pthread_barrier_t together;
static uint64_t arenas[THREADS][WORDS];

// Like a system call from a function whose frame, and all that called it, is `stack`.
__attribute__((naked)) static long futex_on(uint32_t *word, long operation, long value, struct timespec *time, void *stack) {
    __asm__("push %rbp; push %rbx; mov %rsp, %rbx; mov %r8, %rsp; mov %r8, %rbp; mov %rcx, %r10; mov $202, %eax;"
            "syscall; mov %rbx, %rsp; pop %rbx; pop %rbp; ret");
}

static uint64_t nonsense(unsigned *seed, uint64_t *arena) {
    switch (rand_r(seed) % 8) {
    case 0: return UINT64_MAX >> rand_r(seed) % 64;
    case 1: return rand_r(seed) % 4;
    case 2: return (getpid() + rand_r(seed) % 8ull) * (rand_r(seed) % 2 ? 1 : 0x100000001);
    case 3: case 4: return (uint64_t)(arena + rand_r(seed) % WORDS);
    case 5: return (uint64_t)pthread_self();
    default: return (uint64_t)pthread_mutex_lock + rand_r(seed) % 100000 - 50000;
    }
}

static void *rave(void *argument) {
    unsigned seed = (uintptr_t)argument;
    uint64_t *arena = arenas[seed];
    prctl(PR_SET_NAME, (char *[]){"\x1b[2J\n\r", "\xff\xfe\x80", "", ") R 1 </a>\""}[seed]);
    pthread_barrier_wait(&together);
    for (long wait = 0;; wait++) {
        if (wait % 50 == 0)
            for (int word = 0; word < WORDS; word++) arena[word] = nonsense(&seed, arena);
        if (wait == 500) pthread_barrier_wait(&together);
        uint32_t *word = (uint32_t *)arena + rand_r(&seed) % WORDS;
        void *stacks[] = {arena + rand_r(&seed) % WORDS, (char *)arena + rand_r(&seed) % WORDS, NULL, (void *)-8};
        futex_on(word, rand_r(&seed) % 2 * 128, *word, &(struct timespec){0, 400000}, stacks[wait % 16 < 4 ? wait % 16 : 0]);
    }
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&together, NULL, THREADS + 1);
    for (uintptr_t seed = 0; seed < THREADS; seed++) pthread_create(&thread, NULL, rave, (void *)seed);
    dprintf(1, "READY\n");
    getchar();
    pthread_barrier_wait(&together), pthread_barrier_wait(&together);
    dprintf(1, "DONE\n");
    getchar();
}
