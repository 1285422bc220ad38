// Prints the number of each signal that it gets, and exits with 7 on SIGTERM.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("ready %d\n", (int)getpid());
  for (int number = 0; number != SIGTERM;) {
    sigwait(&all, &number);
    printf("signal %d\n", number);
  }
  return 7;
}
