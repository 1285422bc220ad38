// A tool in the manner of fakechroot: whoever opens or probes a "virtual.h" gets "actual.h".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

static const char *redirected(const char *path) {
  return path && strstr(path, "virtual.h") ? "actual.h" : path;
}

// No header declares these here, so their other arguments can pass through as words.
#define HOOK(name, parameters, ...)                                   \
  long name parameters {                                              \
    static long(*next) parameters;                                    \
    if (!next) next = dlsym(RTLD_NEXT, #name);                        \
    return next(__VA_ARGS__);                                         \
  }
#define PATH_FIRST(name) HOOK(name, (const char *path, long a, long b), redirected(path), a, b)
#define PATH_SECOND(name) \
  HOOK(name, (long at, const char *path, long a, long b, long c), at, redirected(path), a, b, c)

PATH_FIRST(open) PATH_FIRST(open64) PATH_FIRST(fopen) PATH_FIRST(fopen64) PATH_FIRST(access)
PATH_FIRST(stat) PATH_FIRST(stat64) PATH_FIRST(lstat) PATH_FIRST(lstat64)
PATH_SECOND(openat) PATH_SECOND(openat64) PATH_SECOND(statx) PATH_SECOND(__xstat) PATH_SECOND(__xstat64)
