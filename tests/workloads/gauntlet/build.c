// One build of a source that includes v.h, for every host of the gauntlet to call in its own way.
#include "../builder/compiler.h"

int build_value(void) {
  char result[RESULT_SIZE];
  start_compiler();
  build("#include \"v.h\"\n" VALUE_SOURCE("VALUE"), "-I.", result);
  return atoi(result);
}

// The JVM and Node call these by name.
int Java_Host_buildValue(void) { return build_value(); }

void *napi_register_module_v1(void *environment, void *exports) {
  (void)environment;
  dprintf(1, "value %d\n", build_value());
  return exports;
}
