// A runtime that keeps its OpenCL builds to itself, and their binaries in jitcache.
//
//   cc embed.c -o embed $(pkg-config --cflags --libs jitcache) -lOpenCL
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <jitcache.h>
#include <stdio.h>
#include <string.h>

static const char *source = "kernel void answer(global int *out) { *out = 6 * SEVEN; }";
static const char *options = "-DSEVEN=7";
static cl_device_id device;
static cl_context context;

// The real build. It runs only on a miss.
static int compile(void *user_data, jitcache_output *output) {
  (void)user_data;
  size_t size = 0;
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  int failed = clBuildProgram(program, 1, &device, options, NULL, NULL) ||
               clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
  void *room = jitcache_output_allocate(output, size);
  failed = failed || clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof room, &room, NULL);
  clReleaseProgram(program);
  return failed;
}

// Returns NULL if the driver rejects the binary.
static cl_kernel load(const jitcache_binary *binary) {
  const unsigned char *data = binary->data;
  cl_program program = clCreateProgramWithBinary(context, 1, &device, &binary->size, &data, NULL, NULL);
  if (!program) return NULL;
  cl_int failed = clBuildProgram(program, 1, &device, options, NULL, NULL);
  cl_kernel kernel = failed ? NULL : clCreateKernel(program, "answer", NULL);
  clReleaseProgram(program);
  return kernel;
}

static int run(cl_kernel kernel) {
  int result = 0;
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  cl_mem out = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof result, NULL, NULL);
  clSetKernelArg(kernel, 0, sizeof out, &out);
  clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL);
  clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof result, &result, 0, NULL, NULL);
  return result;
}

static int fail(const char *why) {
  fprintf(stderr, "embed: %s\n", why);
  return 1;
}

int main(void) {
  cl_platform_id platform;
  cl_device_type type;
  char name[1024], driver[1024];
  if (clGetPlatformIDs(1, &platform, NULL) ||
      clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) ||
      clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, NULL) ||
      clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL) ||
      clGetDeviceInfo(device, CL_DRIVER_VERSION, sizeof driver, driver, NULL))
    return fail("there is no OpenCL device");
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);

  // A real runtime also sets compiler_files and environment.
  jitcache_description build = {
      .struct_size = sizeof build,
      .backend = "example/build",
      .device = name,
      .device_is_host_cpu = type & CL_DEVICE_TYPE_CPU,
      .compiler = driver,
      .inputs = &(jitcache_bytes){source, strlen(source)},
      .input_count = 1,
      .compile_options = options,
  };
  const jitcache_binary *binary;
  if (jitcache_get_or_build(&build, compile, NULL, &binary)) return fail(jitcache_last_error());
  cl_kernel kernel = load(binary);
  if (!kernel && binary->hit) {
    const jitcache_binary *rejected = binary;
    int failed = jitcache_replace_rejected(&build, rejected, compile, NULL, &binary);
    jitcache_binary_free(rejected);
    if (failed) return fail(jitcache_last_error());
    kernel = load(binary);
  }
  if (!kernel) return fail("the driver rejects the binary");
  printf("%s: %d\n", binary->hit ? "hit" : "miss", run(kernel));
  jitcache_binary_free(binary);
}
