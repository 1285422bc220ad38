// A second library that interposes dlsym, as tracers and overlays do. It knows one name of its own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

static int answer(void) { return 42; }

// Built with optimization, so that the call is a jump and RTLD_NEXT keeps its meaning.
void *dlsym(void *handle, const char *name) {
  static void *(*next)(void *, const char *);
  if (!strcmp(name, "hooked_answer")) return answer;
  if (!next) next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return next(handle, name);
}
