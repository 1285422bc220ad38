// Compiles SOURCE with hipRTC, and prints its log, its lowered names and its code.
//
//   hiprtc [-L LIBRARY] [-o OPTION]... [-H TEXT] [-e EXPRESSION] [-l EXPRESSION] SOURCE
//
// -H is the header `given.h`. -l adds an expression after the compile.
#include <unistd.h>

#include "../cuda/host.h"

int hiprtcCreateProgram(void **, const char *, const char *, int, const char **, const char **);
int hiprtcAddNameExpression(void *, const char *);
int hiprtcCompileProgram(void *, int, const char **);
int hiprtcGetLoweredName(void *, const char *, const char **);
int hiprtcGetProgramLogSize(void *, size_t *), hiprtcGetProgramLog(void *, char *);
int hiprtcGetCodeSize(void *, size_t *), hiprtcGetCode(void *, char *);
int hiprtcGetBitcodeSize(void *, size_t *), hiprtcGetBitcode(void *, char *);
int hiprtcDestroyProgram(void **);

int main(int argc, char **argv) {
  const char *options[16], *header = "\n", *name = "given.h", *expression = NULL, *late = NULL;
  int count = 0, is_bitcode = 0;
  for (int flag; (flag = getopt(argc, argv, "L:o:H:e:l:")) != -1;) {
    if (flag == 'L') (void)(USE(optarg));
    if (flag == 'o') options[count++] = optarg, is_bitcode |= !strcmp(optarg, "-fgpu-rdc");
    if (flag == 'H') header = optarg;
    if (flag == 'e') expression = optarg;
    if (flag == 'l') late = optarg;
  }
  void *program;
  if (API(hiprtcCreateProgram)(&program, argv[optind], "value.hip", 1, &header, &name)) return 1;
  if (expression) API(hiprtcAddNameExpression)(program, expression);
  printf("compiled: %d\n", API(hiprtcCompileProgram)(program, count, options));
  if (late) printf("added: %d\n", API(hiprtcAddNameExpression)(program, late));
  if (expression && !API(hiprtcGetLoweredName)(program, expression, &name)) puts(name);
  DUMP(program, hiprtcGet, ProgramLog);
  if (is_bitcode) DUMP(program, hiprtcGet, Bitcode);
  else DUMP(program, hiprtcGet, Code);
  return API(hiprtcDestroyProgram)(&program);
}
