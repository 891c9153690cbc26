// Runs Python from a shared library, once a line arrives on stdin. Usage: embed LIBPYTHON [ARGUMENTS...]
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    puts("LOADED");
    fflush(stdout);
    char byte;
    if (read(0, &byte, 1) < 0) return 1;
    int (*python_main)(int, char **) = dlsym(library, "Py_BytesMain");
    arguments[1] = arguments[0];
    return python_main(count - 1, arguments + 1);
}
