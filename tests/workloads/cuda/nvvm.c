// Takes one libNVVM program through some steps, and prints its outputs after each.
//
// A step is `verify`, `compile`, an option for the next of those, `lazy=PATH`, or the text of a module.
#include <nvvm.h>

#include "host.h"

int main(int argc, char **argv) {
  (void)(USE("libnvvm.so.4"));
  nvvmProgram program;
  if (API(nvvmCreateProgram)(&program)) return 1;
  const char *options[16];
  for (int i = 1, count = 0, status; i < argc; i++) {
    char *step = argv[i];
    size_t size = strlen(step);
    if (*step == '-') {
      options[count++] = step;
      continue;
    }
    if (!strcmp(step, "verify")) {
      status = API(nvvmVerifyProgram)(program, count, options);
    } else if (!strcmp(step, "compile")) {
      status = API(nvvmCompileProgram)(program, count, options);
    } else if (!strncmp(step, "lazy=", 5)) {
      char *code = read_file(step + 5, &size);
      status = API(nvvmLazyAddModuleToProgram)(program, code, size, NULL);
      memset(code, 0, size);
    } else {
      status = API(nvvmAddModuleToProgram)(program, step, size, "module");
    }
    count = 0;
    printf("step %d: %d\n", i, status);
    DUMP(program, nvvmGet, CompiledResult);
    DUMP(program, nvvmGet, ProgramLog);
  }
  return API(nvvmDestroyProgram)(&program);
}
