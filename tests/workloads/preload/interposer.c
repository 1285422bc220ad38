// A preloaded library that wraps getppid, and finds the real one with RTLD_NEXT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

pid_t getppid(void) {
  pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
  Dl_info found;
  printf("%s passes on to %s\n", NAME, dladdr(next, &found) ? found.dli_fname : "nothing");
  return next();
}
