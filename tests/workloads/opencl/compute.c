// Builds one program and prints what its kernel computes.
//
//   compute [-d DEVICE] [-o OPTIONS] [-l LINK_OPTIONS] [-c CONSTANT] [-w FILE.bin]
//           SOURCE | FILE.spv | FILE.bin
//
// -l compiles and links in two steps. -c sets specialization constant 1. -w saves the binary.
#include "host.h"

#include <unistd.h>

static cl_program from_il(const char *path) {
  size_t size;
  char *il = read_file(path, &size);
  cl_int status;
  cl_program program = CL(clCreateProgramWithIL)(context, il, size, &status);
  check(status, "clCreateProgramWithIL");
  free(il);
  return program;
}

static cl_program from_saved(const char *path) {
  size_t size;
  const unsigned char *binary = (unsigned char *)read_file(path, &size);
  return CL(clCreateProgramWithBinary)(context, 1, devices, &size, &binary, NULL, NULL);
}

static void save(cl_program program, const char *path) {
  size_t size;
  CHECK(CL(clGetProgramInfo)(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
  char *binary = malloc(size);
  CHECK(CL(clGetProgramInfo)(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  FILE *file = fopen(path, "wb");
  if (fwrite(binary, 1, size, file) != size || fclose(file)) abort();
  free(binary);
}

int main(int argc, char **argv) {
  const char *options = NULL, *link_options = NULL, *constant = NULL, *saved = NULL;
  int device = 0;
  for (int flag; (flag = getopt(argc, argv, "d:o:l:c:w:")) != -1;) {
    if (flag == 'd') device = atoi(optarg);
    if (flag == 'o') options = optarg;
    if (flag == 'l') link_options = optarg;
    if (flag == 'c') constant = optarg;
    if (flag == 'w') saved = optarg;
  }
  open_devices(device);
  const char *input = argv[optind];
  cl_program program = strstr(input, ".spv")   ? from_il(input)
                       : strstr(input, ".bin") ? from_saved(input)
                                               : from_source(input);
  if (constant) {
    int number = atoi(constant);
    CHECK(CL(clSetProgramSpecializationConstant)(program, 1, sizeof number, &number));
  }
  cl_int status = link_options
                      ? CL(clCompileProgram)(program, 0, NULL, options, 0, NULL, NULL, NULL, NULL)
                      : CL(clBuildProgram)(program, 0, NULL, options, NULL, NULL);
  if (status) {
    static char log[1 << 16];
    CL(clGetProgramBuildInfo)(program, devices[0], CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    check(status, log);
  }
  if (link_options) {
    cl_program object = program;
    program = CL(clLinkProgram)(context, 0, NULL, link_options, 1, &object, NULL, NULL, &status);
    check(status, "clLinkProgram");
    CHECK(CL(clReleaseProgram)(object));
  }
  if (saved) save(program, saved);
  printf("%d\n", run_program(program, devices[0]));
  CHECK(CL(clReleaseProgram)(program));
  CHECK(CL(clReleaseContext)(context));
}
