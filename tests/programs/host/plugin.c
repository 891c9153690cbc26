#include <stdio.h>

void wait_in_plugin(void) {
    puts("READY");
    fflush(stdout);
    while (getchar() != '\n') {}
}
