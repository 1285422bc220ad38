// A compiler that runs as a program needs the shim before its `main`, and so do its children.
#include "stub.h"

#include <string.h>
#include <sys/auxv.h>

static int is_in_tree(char **variables) {
  static const char start[] = "JITCACHE_TREE=";
  for (; variables && *variables; variables++)
    if (**variables == *start && !strncmp(*variables, start, sizeof start - 1)) return 1;
  return 0;
}

// Every process runs this, and a first call into libc would cost it a lookup.
static int holds(const char *text, const char *part) {
  for (;; text++) {
    size_t length = 0;
    while (part[length] && part[length] == text[length]) length++;
    if (!part[length]) return 1;
    if (!*text) return 0;
  }
}

static int any_holds(char **list, const char *part) {
  for (; *list; list++)
    if (holds(*list, part)) return 1;
  return 0;
}

// build.rs writes the rows from drivers/src/compilers/commands.rs, which has the exact rules.
static int may_be_compiler(const char *path, char **arguments) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
#define COMMAND(part, mark) (holds(name, part) && any_holds(arguments, mark)) ||
  return
#include "commands.inc"
      0;
}

__attribute__((constructor)) static void start(int count, char **arguments, char **variables) {
  const char *program = (const char *)getauxval(AT_EXECFN);
  if (program && count > 0 && (may_be_compiler(program, arguments) || is_in_tree(variables)))
    start_command(program, count, arguments);
}
