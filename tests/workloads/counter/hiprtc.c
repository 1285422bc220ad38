// Counts hipRTC's compiles from below, by a variable that Clang asks for whenever it sets up a search
// for headers. Preload this after the shim.
#define _GNU_SOURCE
#include <string.h>

#include "events.h"

char *getenv(const char *name) {
  if (!strcmp(name, "OBJCPLUS_INCLUDE_PATH")) count("compile", "hiprtc");
  // And by one that its linker asks for.
  if (!strcmp(name, "LLD_REPRODUCE")) count("link", "lld");
  return variable_of(name);
}
