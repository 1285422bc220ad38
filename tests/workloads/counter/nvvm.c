// Counts libNVVM's compiles and verifications from below, by a variable that each asks for. Preload
// this after the shim.
#define _GNU_SOURCE
#include <string.h>

#include "events.h"

char *getenv(const char *name) {
  if (!strcmp(name, "NVVM_IR_VER_CHK")) count("compile", "nvvm");
  return variable_of(name);
}
