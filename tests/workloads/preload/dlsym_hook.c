// A second library that interposes dlsym, as tracers and overlays do. It knows one name of its own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

static int answer(void) { return 42; }

// Built with optimization, so that the call is a jump and RTLD_NEXT keeps its meaning.
void *dlsym(void *handle, const char *name) {
  static void *(*next)(void *, const char *);
  if (!strcmp(name, "hooked_answer")) return answer;
  if (!next) next = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
  return next(handle, name);
}
