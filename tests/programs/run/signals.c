// Prints each signal as it comes, and exits with 42 on the one whose number is its argument.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  const int watched[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM};
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < sizeof watched / sizeof *watched; i++) sigaddset(&set, watched[i]);
  sigprocmask(SIG_BLOCK, &set, NULL);
  setlinebuf(stdout);
  puts("READY");
  for (int number = 0; number != atoi(argv[1]);) {
    sigwait(&set, &number);
    printf("got signal %d.\n", number);
  }
  return 42;
}
