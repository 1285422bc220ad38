// Preloaded, it holds up each pread for as long as the file $SLOW_DISK exists. A read that is held
// up creates $SLOW_DISK_HELD.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset) {
  ssize_t (*real)(int, void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
  while (access(getenv("SLOW_DISK"), F_OK) == 0) {
    close(creat(getenv("SLOW_DISK_HELD"), 0600));
    usleep(10000);
  }
  return real(file, buffer, size, offset);
}

ssize_t pread(int file, void *buffer, size_t size, off_t offset) {
  return pread64(file, buffer, size, offset);
}
