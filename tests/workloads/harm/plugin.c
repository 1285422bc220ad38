// A plug-in whose constructor, under the loader's lock, joins a thread that uses files and
// variables. With -DBUILDS it also builds, and with -DNEW_LIBGCC it needs the libgcc_s of GCC 14.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "expect.h"

#ifdef NEW_LIBGCC
void __mulbitint3(void);
void (*needed)(void) = __mulbitint3;
#endif

void build_in_host(void);

static void *look_around(void *unused) {
  char path[4096];
  struct stat status;
  time_t now = time(NULL);
  EXPECT(!close(open("/dev/null", O_RDONLY)) && !fclose(fopen("/dev/null", "r")));
  EXPECT(!stat(".", &status) && !access(".", F_OK) && !closedir(opendir(".")));
  EXPECT(realpath(".", path) && readlink("/proc/self/exe", path, sizeof path) > 0);
  EXPECT(getenv("PATH") && localtime_r(&now, &(struct tm){0}));
  return unused;
}

__attribute__((constructor)) static void start(void) {
  pthread_t thread;
  EXPECT(!pthread_create(&thread, NULL, look_around, NULL) && !pthread_join(thread, NULL));
#ifdef BUILDS
  build_in_host();
#endif
}
