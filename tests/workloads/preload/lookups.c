// lookups NAME...: prints what a program with no GPU library sees of the dynamic linker and of the
// C library's file calls.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void look_up(const char *scope, void *handle, const char *name) {
  dlerror();
  void *symbol = dlsym(handle, name);
  const char *error = dlerror();
  printf("%s in %s: found %d, error %d\n", name, scope, !!symbol, !!error);
}

static int entries_of(const char *path) {
  int count = 0;
  DIR *folder = opendir(path);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void use_files(void) {
  struct stat status;
  umask(0);
  int file = open("created", O_CREAT | O_EXCL | O_WRONLY, 0641);
  int failed = stat("created", &status);
  printf("descriptor %d, stat %d, mode %o\n", file, failed, status.st_mode);
  unlink("created");
  errno = 0;
  FILE *stream = fopen("absent", "r");
  printf("fopen %d, errno %d\n", !!stream, errno);
  errno = EDOM;
  failed = access(".", F_OK);
  printf("access %d, errno %d\n", failed, errno);
}

int main(int argc, char **argv) {
  printf("an error before any call: %d\n", !!dlerror());
  use_files();
  printf("an error after file calls: %d\n", !!dlerror());
  getppid();
  for (int i = 1; i < argc; i++) {
    look_up("default", RTLD_DEFAULT, argv[i]);
    look_up("next", RTLD_NEXT, argv[i]);
    look_up("program", dlopen(NULL, RTLD_NOW), argv[i]);
    look_up("libc", dlopen("libc.so.6", RTLD_NOW), argv[i]);
  }
  struct sigaction on_pipe;
  sigaction(SIGPIPE, NULL, &on_pipe);
  printf("threads %d, descriptors %d, SIGPIPE default %d\n", entries_of("/proc/self/task"),
         entries_of("/proc/self/fd"), on_pipe.sa_handler == SIG_DFL);
}
