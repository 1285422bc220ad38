// Asks which GPU libraries are linked, as a program with optional ones does.
#include <stdio.h>

#define EACH(do) \
  do(cuInit) do(cuModuleLoadData) do(cuGetProcAddress) do(nvrtcCompileProgram) \
  do(clGetPlatformIDs) do(clBuildProgram) do(zeModuleCreate)
#define DECLARE(name) extern void name(void) __attribute__((weak));
#define REPORT(name) if (name) puts(#name);

EACH(DECLARE)

int main(void) { EACH(REPORT) }
