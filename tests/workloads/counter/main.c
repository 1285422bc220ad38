// Preloaded, it logs "compile NAME" when a compiler's main is about to run, which a hit never lets it.
// The compiler waits there while the file COUNTER_STALL exists. All this is out of the shim's sight.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *variable(const char *start) {
  for (char **each = environ; *each; each++)
    if (!strncmp(*each, start, strlen(start))) return *each + strlen(start);
  return "";
}

int __libc_start_main(void *main, int count, char **words, void *a, void *b, void *c, void *d) {
  static const char *const compilers[] = {"cc1plus", "cicc", "ptxas", "ocloc", "opencl-aot", "lld"};
  for (size_t index = 0; index < sizeof compilers / sizeof *compilers; index++) {
    if (strcmp(program_invocation_short_name, compilers[index])) continue;
    int log = syscall(SYS_openat, AT_FDCWD, variable("COUNTER_LOG="), O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(log, "compile %s\n", compilers[index]);
    close(log);
    while (!syscall(SYS_faccessat, AT_FDCWD, variable("COUNTER_STALL="), F_OK)) usleep(10000);
  }
  typeof(__libc_start_main) *real = dlsym(RTLD_NEXT, "__libc_start_main");
  return real(main, count, words, a, b, c, d);
}
