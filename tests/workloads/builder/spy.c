// Prints the name of each variable that this process, and no child of it, asks for.
#define _GNU_SOURCE
#include "../counter/events.h"

__attribute__((constructor)) static void spare_children(void) { unsetenv("LD_PRELOAD"); }

char *getenv(const char *name) {
  dprintf(2, "getenv %s\n", name);
  return variable_of(name);
}
