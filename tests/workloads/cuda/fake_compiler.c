// Stands in for libnvidia-ptxjitcompiler.so.1, beside fake_driver.c. It prints the target of the PTX
// that it is given and its options, and its cubin names the GPU.
#include <stdio.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static char target[16], cubin[32];

int nvPTXCompilerCreate(void **compiler, size_t size, const char *ptx) {
  return sscanf(strstr(ptx, ".target"), ".target %15[^,\n]", target) != 1;
}

int nvPTXCompilerCompile(void *compiler, int count, const char **options) {
  printf("compile %s", target);
  for (int i = 0; i < count - 1; i++) printf(" %s", options[i]);
  putchar('\n');
  return snprintf(cubin, sizeof cubin, "\177ELF%s", strchr(options[count - 1], '=') + 1), 0;
}

int nvPTXCompilerGetCompiledProgramSize(void *compiler, size_t *size) { return *size = 32, 0; }
int nvPTXCompilerGetCompiledProgram(void *compiler, char *to) { return memcpy(to, cubin, 32), 0; }
int nvPTXCompilerGetInfoLogSize(void *compiler, size_t *size) { return *size = 0, 0; }
int nvPTXCompilerGetInfoLog(void) { return 0; }
int nvPTXCompilerDestroy(void) { return 0; }
