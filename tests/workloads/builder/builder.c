// Builds on request, so that a test can change things between two builds of one process.
//
// Standard input is a socket. A request is three fields that each end in a NUL, and its answer is
// a line. The other side is tests/src/builder.rs.
#include "compiler.h"

#include <unistd.h>

int main(void) {
  start_compiler();
  char *fields[3] = {0};
  for (size_t sizes[3] = {0};;) {
    for (int i = 0; i < 3; i++)
      if (getdelim(&fields[i], &sizes[i], 0, stdin) < 0) return 0;
    char result[RESULT_SIZE] = "done";
    int failed = 0;
    if (!strcmp(fields[0], "build")) build(fields[1], fields[2], result);
    if (!strcmp(fields[0], "enter")) failed = chdir(fields[1]);
    if (!strcmp(fields[0], "set")) failed = setenv(fields[1], fields[2], 1);
    if (!strcmp(fields[0], "unset")) failed = unsetenv(fields[1]);
    dprintf(0, "%s\n", failed ? "refused" : result);
  }
}
