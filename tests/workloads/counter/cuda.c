// Counts the work of NVIDIA's compilers, from below: each stage asks for a variable of its own
// whenever it runs, however the program reached it. Preload this after the shim.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "events.h"

static int is_from(const void *caller, const char *library) {
  Dl_info found;
  return dladdr(caller, &found) && strstr(found.dli_fname, library);
}

char *getenv(const char *name) {
  const void *caller = __builtin_return_address(0);
  if (!strcmp(name, "EDG_BASE")) {  // The C++ front end starts.
    begin_work("compile", "nvrtc");
  } else if (!strcmp(name, "NVVM_IR_VER_CHK")) {  // NVVM starts, so every header has been read.
    if (is_from(caller, "libnvrtc")) end_work();
    if (is_from(caller, "libnvJitLink")) count("link", "nvvm");
  } else if (!strcmp(name, "DUMP_KNOBS_TO_FILE")) {  // ptxas asks several times for each input.
    if (is_from(caller, "libnvJitLink")) count("link", "ptxas");
    if (is_from(caller, "libnvidia-")) count("build", "driver");
  }
  return variable_of(name);
}
