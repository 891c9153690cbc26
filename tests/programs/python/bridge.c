// Native frames for a stack that goes from Python to C and back. Built without optimization.
#include <unistd.h>

void nap(void) {
    usleep(100000);
}

void call_back(void (*function)(void)) {
    function();
}
