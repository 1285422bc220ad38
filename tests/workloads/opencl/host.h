// What the OpenCL workloads share. Their kernel is `value(global int *out)`.
#pragma once

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// With VIA_DLSYM the program does not link the loader, and looks each CL(function) up.
#ifdef VIA_DLSYM
#include <dlfcn.h>
#define CL(name) ((__typeof__(name) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))
#else
#define CL(name) name
#endif

#define CHECK(call) check(call, #call)

static inline void check(cl_int status, const char *what) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "%s: error %d\n", what, status);
  exit(1);
}

enum { MAX_DEVICES = 4 };

static cl_platform_id platform;
static cl_device_id devices[MAX_DEVICES];
static cl_uint device_count;
static cl_context context;

// Opens one device, or with a negative index all of them.
static inline void open_devices(int index) {
  CHECK(CL(clGetPlatformIDs)(1, &platform, NULL));
  CHECK(CL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, devices, &device_count));
  if (index >= 0) {
    check(index < (int)device_count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND, "the device's index");
    devices[0] = devices[index];
    device_count = 1;
  }
  cl_int status;
  context = CL(clCreateContext)(NULL, device_count, devices, NULL, NULL, &status);
  check(status, "clCreateContext");
}

static inline char *read_file(const char *path, size_t *size) {
  enum { LIMIT = 1 << 20 };
  FILE *file = fopen(path, "rb");
  check(!file, path);
  char *content = calloc(LIMIT + 1, 1);
  *size = fread(content, 1, LIMIT, file);
  fclose(file);
  return content;
}

static inline cl_program from_source(const char *source) {
  cl_int status;
  cl_program program = CL(clCreateProgramWithSource)(context, 1, &source, NULL, &status);
  check(status, "clCreateProgramWithSource");
  return program;
}

static inline cl_kernel kernel_of(cl_program program, const char *name) {
  cl_int status;
  cl_kernel kernel = CL(clCreateKernel)(program, name, &status);
  check(status, "clCreateKernel");
  return kernel;
}

static inline int run_kernel(cl_kernel kernel, cl_device_id device) {
  cl_int status;
  cl_command_queue queue = CL(clCreateCommandQueueWithProperties)(context, device, NULL, &status);
  check(status, "clCreateCommandQueueWithProperties");
  int result = 0;
  cl_mem out = CL(clCreateBuffer)(context, CL_MEM_COPY_HOST_PTR, sizeof result, &result, &status);
  check(status, "clCreateBuffer");
  size_t one = 1;
  CHECK(CL(clSetKernelArg)(kernel, 0, sizeof out, &out));
  CHECK(CL(clEnqueueNDRangeKernel)(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL));
  CHECK(CL(clEnqueueReadBuffer)(queue, out, CL_TRUE, 0, sizeof result, &result, 0, NULL, NULL));
  CHECK(CL(clFinish)(queue));
  CHECK(CL(clReleaseMemObject)(out));
  CHECK(CL(clReleaseCommandQueue)(queue));
  return result;
}

static inline int run_program(cl_program program, cl_device_id device) {
  cl_kernel kernel = kernel_of(program, "value");
  int result = run_kernel(kernel, device);
  CHECK(CL(clReleaseKernel)(kernel));
  return result;
}

// Builds and runs a program of its own for each number, and insists on the right result.
static inline void build_and_run(int number) {
  char source[80];
  snprintf(source, sizeof source, "kernel void value(global int *out) { *out = %d; }", number);
  cl_program program = from_source(source);
  CHECK(CL(clBuildProgram)(program, 0, NULL, NULL, NULL, NULL));
  check(run_program(program, devices[0]) != number, "the kernel's result");
  CHECK(CL(clReleaseProgram)(program));
}

struct scenario {
  const char *name;
  void (*run)(void);
};

#define SCENARIO(name) {#name, name}

static inline void play(const struct scenario *scenario, const char *name) {
  while (scenario->name && strcmp(scenario->name, name)) scenario++;
  check(!scenario->name, name);
  scenario->run();
}
