// Builds a source, or a binary in a file, on the driver's OpenCL device. No kernel can run there, so
// it prints the binary instead.
//
//   opencl SOURCE | FILE [OPTIONS]
#include "../opencl/host.h"

static cl_program from_binary(const char *path) {
  size_t size;
  const unsigned char *binary = (unsigned char *)read_file(path, &size);
  cl_int status;
  cl_program program = clCreateProgramWithBinary(context, 1, devices, &size, &binary, NULL, &status);
  check(status, "clCreateProgramWithBinary");
  return program;
}

int main(int argc, char **argv) {
  open_devices(0);
  cl_program program = argv[1][0] == '/' ? from_binary(argv[1]) : from_source(argv[1]);
  CHECK(clBuildProgram(program, 0, NULL, argc > 2 ? argv[2] : NULL, NULL, NULL));

  static char text[1 << 16];
  CHECK(clGetProgramBuildInfo(program, devices[0], CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL));
  printf("log %s\n", text);
  cl_kernel kernels[4];
  cl_uint count;
  CHECK(clCreateKernelsInProgram(program, 4, kernels, &count));
  for (cl_uint i = 0; i < count; i++) {
    CHECK(clGetKernelInfo(kernels[i], CL_KERNEL_FUNCTION_NAME, sizeof text, text, NULL));
    printf("kernel %s\n", text);
    CHECK(clReleaseKernel(kernels[i]));
  }
  size_t size;
  CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
  unsigned char *binary = malloc(size);
  CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  printf("binary ");
  for (size_t i = 0; i < size; i++) printf("%02x", binary[i]);
  puts("");
  CHECK(clReleaseProgram(program));
  CHECK(clReleaseContext(context));
}
