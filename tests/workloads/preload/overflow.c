// With an argument, reads past the end of an allocation.
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  (void)argv;
  volatile int *one = calloc(1, sizeof *one);
  printf("%d\n", one[argc - 1]);
  free((void *)one);
}
