// Loads a library with all its symbols, starts it as the CUDA driver would, and names the glibc in use.
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? (int (*)(void))dlsym(library, "InitializeInjection") : NULL;
    if (!initialize) return fprintf(stderr, "%s\n", dlerror()), 1;
    printf("glibc %s: %d\n", gnu_get_libc_version(), initialize());
    return 0;
}
