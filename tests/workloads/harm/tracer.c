// A tool that hooks dlsym to wrap nvrtcGetPTX, and says when its wrapper runs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int (*get_ptx)(void *, char *);

static int wrapper(void *program, char *ptx) {
  fputs("traced\n", stderr);
  return get_ptx(program, ptx);
}

// Built with optimization, so that the last call is a jump and RTLD_NEXT keeps its meaning.
void *dlsym(void *handle, const char *name) {
  static void *(*next)(void *, const char *);
  if (!next) next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (strcmp(name, "nvrtcGetPTX")) return next(handle, name);
  get_ptx = next(handle, name);
  return get_ptx ? wrapper : NULL;
}
