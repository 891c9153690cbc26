// What the programs that hang have in common. Each takes a mode, and then `hang` or `fine`.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A function that a test looks for in stacks, and a value that keeps its last call from becoming a jump.
#define STEP __attribute__((noipa)) static
#define KEEP(value) ({ __typeof__(value) kept = (value); __asm__ volatile("" : "+r"(kept)); kept; })

static const char *mode;
static int hang;

static void begin(int argc, char **argv) {
    if (argc != 3) exit(2);
    mode = argv[1];
    hang = !strcmp(argv[2], "hang");
}

static int is(const char *name) { return !strcmp(mode, name); }

// Takes none of the locks under test.
static void ready(void) {
    if (write(1, "READY\n", 6) != 6) _exit(1);
}

STEP void wait_for_stdin(void) {
    char byte;
    while (read(0, &byte, 1) < 0 && errno == EINTR) {}
}
