// tune [KERNEL.cl]: builds a matrix product in several tilings, as a tuning library does when it
// starts, and checks each against the host. It is plain OpenCL and knows nothing of jitcache.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 64 };

static const struct tiling {
  int rows, columns, depth;
} TILINGS[] = {{4, 8, 16}, {8, 4, 16}, {8, 8, 8}, {8, 8, 16}, {4, 16, 16}, {16, 4, 16}, {8, 16, 8}, {16, 8, 8}};

static cl_int status;
static cl_int a[N][N], b[N][N], expected[N][N];

static void check(const char *step) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "%s failed with OpenCL error %d\n", step, status);
  exit(1);
}

static void multiply(cl_context context, cl_command_queue queue, const char *source,
                     struct tiling tiling, cl_int product[N][N]) {
  char options[80];
  snprintf(options, sizeof options, "-DN=%d -DROWS=%d -DCOLUMNS=%d -DDEPTH=%d", N, tiling.rows,
           tiling.columns, tiling.depth);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  status = clBuildProgram(program, 0, NULL, options, NULL, NULL);
  check("the build");
  cl_kernel kernel = clCreateKernel(program, "multiply", NULL);
  void *matrices[] = {a, b, product};
  cl_mem buffers[3];
  for (int i = 0; i < 3; i++) {
    buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof a, matrices[i], NULL);
    clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
  }
  size_t all[] = {N / tiling.rows, N / tiling.columns}, group[] = {2, 2};
  status = clEnqueueNDRangeKernel(queue, kernel, 2, NULL, all, group, 0, NULL, NULL);
  check("the launch");
  status = clEnqueueReadBuffer(queue, buffers[2], CL_TRUE, 0, sizeof a, product, 0, NULL, NULL);
  check("reading the result");
  for (int i = 0; i < 3; i++) clReleaseMemObject(buffers[i]);
  clReleaseKernel(kernel);
  clReleaseProgram(program);
}

int main(int argc, char **argv) {
  static char source[1 << 16];
  FILE *file = fopen(argc > 1 ? argv[1] : "tune.cl", "r");
  if (!file || !fread(source, 1, sizeof source - 1, file)) {
    fputs("usage: tune [KERNEL.cl]\n", stderr);
    return 2;
  }
  fclose(file);

  for (int i = 0; i < N; i++)
    for (int j = 0; j < N; j++) a[i][j] = (3 * i + j) % 17, b[i][j] = (i - 5 * j) % 13;
  for (int i = 0; i < N; i++)
    for (int j = 0; j < N; j++)
      for (int k = 0; k < N; k++) expected[i][j] += a[i][k] * b[k][j];

  cl_platform_id platform;
  cl_device_id device;
  status = clGetPlatformIDs(1, &platform, NULL);
  check("finding a platform");
  status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  check("finding a device");
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  check("creating a context");
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

  size_t count = sizeof TILINGS / sizeof *TILINGS, right = 0;
  for (size_t i = 0; i < count; i++) {
    cl_int product[N][N] = {{0}};
    multiply(context, queue, source, TILINGS[i], product);
    right += !memcmp(product, expected, sizeof product);
  }
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
  printf("%zu of %zu tilings gave the right product\n", right, count);
  return right != count;
}
