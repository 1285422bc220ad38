// As in src/aarch64.rs.
#include <stdint.h>

#define OLDEST_GLIBC "GLIBC_2.17"

struct call {
  void *frame, *caller;
  uintptr_t arguments[6];
};
