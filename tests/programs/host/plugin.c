#include <poll.h>
#include <stdio.h>

void wait_in_plugin(void) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    while (poll(&input, 1, 20) == 0) puts("READY"), fflush(stdout);
}
