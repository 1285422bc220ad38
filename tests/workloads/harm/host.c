// A host of a compiler. The first argument picks what it does, with the second.
#include "../builder/compiler.h"

#include <dlfcn.h>

#include "forking.h"

// The working folder has v.h.
static void use_cache(void) {
  char result[RESULT_SIZE];
  build("#include \"v.h\"\n" VALUE_SOURCE("VALUE"), "-I.", result);
  EXPECT(atoi(result) == 5);
}

// For a plug-in's constructor to call.
void build_in_host(void) { use_cache(); }

static void load(const char *plugin) {
  if (!dlopen(plugin, RTLD_NOW)) dprintf(2, "%s\n", dlerror()), _exit(1);
  dprintf(1, "loaded\n");
}

// Loads once the file "load" appears.
static void load_during_build(const char *plugin) {
  pthread_t builder;
  EXPECT(!pthread_create(&builder, NULL, use_in_thread, NULL));
  while (access("load", F_OK)) usleep(10000);
  load(plugin);
  EXPECT(!pthread_join(builder, NULL));
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  alarm(HANG);
  start_compiler();
  if (!strcmp(argv[1], "fork")) fork_during_first_request();
  if (!strcmp(argv[1], "stack")) on_a_stack_of(atoi(argv[2]));
  if (!strcmp(argv[1], "load-during-build")) load_during_build(argv[2]);
  if (!strcmp(argv[1], "load-then-build")) load(argv[2]), use_cache();
}
