// A compiler that runs as a program needs the shim before its `main`, and so do its children.
#include "stub.h"

#include <string.h>
#include <sys/auxv.h>

static int any_starts(char **list, const char *start) {
  for (; list && *list; list++)
    if (**list == *start && !strncmp(*list, start, strlen(start))) return 1;
  return 0;
}

static int is_compiler(const char *path) {
  static const char names[][11] = {"nvcc", "cicc", "ptxas", "ocloc", "opencl-aot"};
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  for (size_t index = 0; index < sizeof names / sizeof *names; index++)
    if (!strcmp(name, names[index])) return 1;
  return 0;
}

// The shim has the exact rules, in drivers/src/compilers/commands.rs.
__attribute__((constructor)) static void start(int count, char **arguments, char **variables) {
  const char *program = (const char *)getauxval(AT_EXECFN);
  if (!program || count < 1) return;
  if (is_compiler(program) || any_starts(arguments, "-DTORCH_EXTENSION_NAME=") ||
      any_starts(arguments, "--offload-arch=gfx") || any_starts(variables, "JITCACHE_TREE="))
    start_command(program, count, arguments);
}
