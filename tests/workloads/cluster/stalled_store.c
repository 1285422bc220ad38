// Preloaded, it holds up the opening of a remote payload's unfinished file for as long as the file
// $STALL exists. An opening that is held up creates $STALLED.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
  int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  while (strstr(path, ".zst#") && access(getenv("STALL"), F_OK) == 0) {
    close(creat(getenv("STALLED"), 0600));
    usleep(10000);
  }
  return real(path, flags, mode);
}
