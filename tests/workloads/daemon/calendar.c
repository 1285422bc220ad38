// Preloaded, it sets the date back by as many days as the file $DAYS_AGO has bytes.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  struct stat file;
  int result = syscall(SYS_clock_gettime, clock, time);
  if (result == 0 && clock == CLOCK_REALTIME && stat(getenv("DAYS_AGO"), &file) == 0)
    time->tv_sec -= file.st_size * 24 * 3600;
  return result;
}
