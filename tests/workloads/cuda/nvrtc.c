// Compiles SOURCE with NVRTC, and prints everything that can be asked of the program.
//
//   nvrtc [-L LIBRARY]... [-n NAME] [-o OPTION]... [-H NAME=TEXT]... [-e EXPRESSION]...
//         [-a OPTION] [-c] SOURCE
//
// Each library gets a program, and all are alive at once. -a compiles again with one option, and
// -c sets a callback.
#include <nvrtc.h>
#include <unistd.h>

#include "host.h"

// Only CUDA 12 has these.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
nvrtcResult nvrtcGetNVVMSize(nvrtcProgram, size_t *);
nvrtcResult nvrtcGetNVVM(nvrtcProgram, char *);

enum { MAX = 16 };
static const char *libraries[MAX], *options[MAX], *headers[MAX], *names[MAX], *expressions[MAX];
static int library_count, option_count, header_count, expression_count, callbacks;

static int carry_on(void *data, void *reserved) {
  (void)data, (void)reserved;
  callbacks = 1;
  return 0;
}

static void lower(nvrtcProgram program, const char *expression) {
  const char *name = "untouched";
  int status = API(nvrtcGetLoweredName)(program, expression, &name);
  printf("%s: %d %s\n", expression, status, name);
}

static void dump(nvrtcProgram program) {
  DUMP(program, nvrtcGet, ProgramLog);
  DUMP(program, nvrtcGet, PTX);
  DUMP(program, nvrtcGet, CUBIN);
  DUMP(program, nvrtcGet, LTOIR);
  DUMP(program, nvrtcGet, OptiXIR);
#ifdef BY_DLSYM
  if (API(nvrtcGetNVVM)) DUMP(program, nvrtcGet, NVVM);
#endif
  for (int i = 0; i < expression_count; i++) lower(program, expressions[i]);
  lower(program, "never_added");
  size_t heap = 1;
  printf("too late: %d\n", API(nvrtcAddNameExpression)(program, "late"));
  printf("null: %d", API(nvrtcGetPTXSize)(program, NULL));
  printf(" %d", API(nvrtcGetCUBIN)(program, NULL));
  printf(" %d\n", API(nvrtcGetLoweredName)(program, NULL, NULL));
  printf("precompiled: %d", API(nvrtcGetPCHCreateStatus)(program));
  printf(" %d", API(nvrtcGetPCHHeapSizeRequired)(program, &heap));
  printf(" %zu\ncalled back: %d\n", heap, callbacks);
}

int main(int argc, char **argv) {
  const char *name = NULL, *again = NULL;
  int has_callback = 0;
  for (int flag; (flag = getopt(argc, argv, "L:n:o:H:e:a:c")) != -1;) {
    if (flag == 'L') libraries[library_count++] = optarg;
    if (flag == 'n') name = optarg;
    if (flag == 'o') options[option_count++] = optarg;
    if (flag == 'H') names[header_count] = strsep(&optarg, "="), headers[header_count++] = optarg;
    if (flag == 'e') expressions[expression_count++] = optarg;
    if (flag == 'a') again = optarg;
    if (flag == 'c') has_callback = 1;
  }
  if (!library_count) library_count = 1;
  nvrtcProgram programs[MAX];
  for (int i = 0; i < library_count; i++) {
    (void)(USE(libraries[i]));
    if (API(nvrtcCreateProgram)(&programs[i], argv[optind], name, header_count, headers, names))
      return 1;
    for (int e = 0; e < expression_count; e++)
      API(nvrtcAddNameExpression)(programs[i], expressions[e]);
    if (has_callback) API(nvrtcSetFlowCallback)(programs[i], carry_on, NULL);
    lower(programs[i], "too_early");
  }
  for (int i = 0; i < library_count; i++) {
    (void)(USE(libraries[i]));
    printf("compiled: %d\n", API(nvrtcCompileProgram)(programs[i], option_count, options));
    dump(programs[i]);
    if (again) {
      printf("compiled again: %d\n", API(nvrtcCompileProgram)(programs[i], 1, &again));
      dump(programs[i]);
    }
    int status = API(nvrtcDestroyProgram)(&programs[i]);
    printf("destroyed: %d %p\n", status, (void *)programs[i]);
  }
}
