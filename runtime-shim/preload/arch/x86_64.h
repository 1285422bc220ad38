// As in src/x86_64.rs.
#include <stdint.h>

#define OLDEST_GLIBC "GLIBC_2.2.5"

struct call {
  uintptr_t arguments[6], vectors;
  void *caller;
};
