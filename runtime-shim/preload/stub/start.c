// What happens before `main`. A compiler that runs as a program needs the shim then, and so do its
// children.
#include "stub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

static const char *value_of(char **variables, const char *start) {
  for (; variables && *variables; variables++)
    if (**variables == *start && !strncmp(*variables, start, strlen(start)))
      return *variables + strlen(start);
  return NULL;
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

// Puts `entry` in front of a list with colons, unless it is there.
static void add_to_list(const char *name, const char *entry) {
  const char *list = getenv(name);
  char *longer;
  if (!list || !*list) {
    setenv(name, entry, 1);
  } else if (!holds(list, entry) && asprintf(&longer, "%s:%s", entry, list) > 0) {
    setenv(name, longer, 1);
    free(longer);
  }
}

// A pod's specification could only replace its image's lists. So /etc/ld.so.preload brings the stub
// in, and that adds to them. `folder` has the shim.
static void join(const char *folder) {
  static const char *const lists[][2] = {
      {"PYTHONPATH", "jitcache-python"},
      {"OPENCL_LAYERS", "libjitcache.so"},
  };
  for (size_t at = 0; at < sizeof lists / sizeof *lists; at++) {
    char *entry;
    if (asprintf(&entry, "%s/%s", folder, lists[at][1]) < 0) return;
    add_to_list(lists[at][0], entry);
    free(entry);
  }
}

__attribute__((constructor)) static void start(int count, char **arguments, char **variables) {
  const char *program = (const char *)getauxval(AT_EXECFN);
  const char *folder = value_of(variables, "JITCACHE_JOIN=");
  if (folder && *folder && !getauxval(AT_SECURE)) join(folder);
  if (program && count > 0 &&
      (may_be_compiler(program, arguments) || value_of(variables, "JITCACHE_TREE=")))
    start_command(program, count, arguments);
}
