// One way to build with -DNVRTC, -DHIPRTC, or else OpenCL. The source ends in a kernel or a
// variable named `value`, and the result is a line that starts with its number, or "failed".
#pragma once

enum { RESULT_SIZE = 64 };

#if defined NVRTC || defined HIPRTC
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *nvrtc;

// Every function returns a status. Declaring no more than that suits every release.
#define NVRTC_CALL(name, ...) ((int (*)(void *, ...))dlsym(nvrtc, PREFIX #name))(__VA_ARGS__)

static inline void start_compiler(void) {
  nvrtc = dlopen(getenv("BUILDER_LIBRARY"), RTLD_NOW);
  if (!nvrtc) fprintf(stderr, "%s\n", dlerror()), exit(1);
}

static inline uint64_t mix(uint64_t hash, const char *bytes, size_t size) {
  while (size--) hash = (hash ^ (unsigned char)*bytes++) * 1099511628211u;
  return hash;
}

#ifdef NVRTC
#define PREFIX "nvrtc"
#define VALUE_SOURCE(number) "__device__ int value = " number ";"

static const char *const usual_options[] = {NULL};

static inline char *code_of(void *program, size_t *size, int *number) {
  size_t ptx_size = 0, cubin_size = 0;
  NVRTC_CALL(GetPTXSize, program, &ptx_size);
  NVRTC_CALL(GetCUBINSize, program, &cubin_size);
  char *code = calloc(1, (*size = ptx_size + cubin_size) + 1);
  NVRTC_CALL(GetPTX, program, code);
  if (cubin_size) NVRTC_CALL(GetCUBIN, program, code + ptx_size);
  const char *found = strstr(code, " value = ");
  *number = found ? (int)atol(found + 9) : 0;
  return code;
}
#else
#define PREFIX "hiprtc"

static const char *const usual_options[] = {"--offload-arch=gfx90a", "-fuse-cuid=none", NULL};

// The number follows a mark in the variable's data.
static inline char *code_of(void *program, size_t *size, int *number) {
  NVRTC_CALL(GetCodeSize, program, size);
  char *code = calloc(1, *size);
  NVRTC_CALL(GetCode, program, code);
  memcpy(number, (char *)memmem(code, *size, "num!", 4) + 4, sizeof *number);
  return code;
}
#endif

// The number is followed by a hash of all the code.
static inline void build(const char *source, const char *options, char *result) {
  char *words = strdup(options), *rest = words;
  const char *list[64];
  int count = 0;
  while ((list[count] = usual_options[count])) count++;
  while ((list[count] = strtok_r(rest, " ", &rest))) count++;
  void *program;
  if (NVRTC_CALL(CreateProgram, &program, source, "k.cu", 0, NULL, NULL)) abort();
  if (NVRTC_CALL(CompileProgram, program, count, list)) {
    strcpy(result, "failed");
  } else {
    size_t size;
    int number;
    char *code = code_of(program, &size, &number);
    snprintf(result, RESULT_SIZE, "%d %016lx", number, mix(0, code, size));
    free(code);
  }
  NVRTC_CALL(DestroyProgram, &program);
  free(words);
}

#else
#include "../opencl/host.h"

static inline void start_compiler(void) { open_devices(0); }

static inline void build(const char *source, const char *options, char *result) {
  cl_program program = from_source(source);
  if (clBuildProgram(program, 0, NULL, options, NULL, NULL))
    strcpy(result, "failed");
  else
    snprintf(result, RESULT_SIZE, "%d", run_program(program, devices[0]));
  CHECK(clReleaseProgram(program));
}

#define VALUE_SOURCE(number) "kernel void value(global int *out) { *out = " number "; }"
#endif
