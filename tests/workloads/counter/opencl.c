// An OpenCL driver that hands out the platform of COUNTER_DRIVER, and counts what that driver is
// asked to compile. It sits below the loader, and so below the shim on either of its paths.
//
// COUNTER_REJECT=create or COUNTER_REJECT=build refuses every binary at that step.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "events.h"

typedef void(CL_CALLBACK *notify_fn)(cl_program, void *);

static cl_icd_dispatch real;
static cl_platform_id platform;
static void *(*real_extension)(const char *);
static void *(*real_function)(cl_platform_id, const char *);

static bool rejects_at(const char *step) {
  const char *chosen = variable_of("COUNTER_REJECT");
  if (!chosen || strcmp(chosen, step)) return false;
  count("reject", step);
  return true;
}

static size_t size_of(cl_program program, cl_program_info query) {
  size_t size = 0;
  return real.clGetProgramInfo(program, query, 0, NULL, &size) == CL_SUCCESS ? size : 0;
}

// An object or a library still needs code generation, so building one is no mere load.
static bool is_finished_binary(cl_program program) {
  if (size_of(program, CL_PROGRAM_SOURCE) > 1 || size_of(program, CL_PROGRAM_IL) > 0) return false;
  cl_device_id devices[16];
  if (real.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof devices, devices, NULL)) return false;
  cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_NONE;
  real.clGetProgramBuildInfo(program, devices[0], CL_PROGRAM_BINARY_TYPE, sizeof type, &type, NULL);
  return type == CL_PROGRAM_BINARY_TYPE_EXECUTABLE || type == CL_PROGRAM_BINARY_TYPE_NONE;
}

static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *devices,
                              const size_t *sizes, const unsigned char **binaries, cl_int *statuses,
                              cl_int *error) {
  if (!rejects_at("create"))
    return real.clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, error);
  for (cl_uint i = 0; statuses && i < count; i++) statuses[i] = CL_INVALID_BINARY;
  if (error) *error = CL_INVALID_BINARY;
  return NULL;
}

static cl_int build(cl_program program, cl_uint device_count, const cl_device_id *devices,
                    const char *options, notify_fn notify, void *data) {
  bool loading = is_finished_binary(program);
  if (loading && rejects_at("build")) return CL_BUILD_PROGRAM_FAILURE;
  loading ? count("load", options) : begin_work("build", options);
  cl_int status = real.clBuildProgram(program, device_count, devices, options, notify, data);
  if (!loading) end_work();
  return status;
}

static cl_int compile(cl_program program, cl_uint device_count, const cl_device_id *devices,
                      const char *options, cl_uint header_count, const cl_program *headers,
                      const char **names, notify_fn notify, void *data) {
  begin_work("compile", options);
  cl_int status = real.clCompileProgram(program, device_count, devices, options, header_count,
                                        headers, names, notify, data);
  end_work();
  return status;
}

static cl_program link_programs(cl_context context, cl_uint device_count,
                                const cl_device_id *devices, const char *options,
                                cl_uint input_count, const cl_program *inputs, notify_fn notify,
                                void *data, cl_int *error) {
  begin_work("link", options);
  cl_program linked = real.clLinkProgram(context, device_count, devices, options, input_count,
                                         inputs, notify, data, error);
  end_work();
  return linked;
}

static void give_up(const char *why) {
  fprintf(stderr, "counter: %s\n", why);
  abort();
}

// All of a driver's objects point at one dispatch table, so that table is changed in place.
static void attach(void) {
  void *driver = dlopen(variable_of("COUNTER_DRIVER"), RTLD_LAZY);
  if (!driver) give_up(dlerror());
  real_extension = dlsym(driver, "clGetExtensionFunctionAddress");
  clIcdGetPlatformIDsKHR_fn platforms = real_extension("clIcdGetPlatformIDsKHR");
  if (platforms(1, &platform, NULL)) give_up("the driver has no platform");
  cl_icd_dispatch *table = *(cl_icd_dispatch **)platform;
  size_t length = offsetof(cl_icd_dispatch, clUnloadPlatformCompiler);
  memcpy(&real, table, length);
  uintptr_t page = (uintptr_t)table & -(uintptr_t)getpagesize();
  if (mprotect((void *)page, (uintptr_t)table + length - page, PROT_READ | PROT_WRITE))
    give_up("the dispatch table cannot be changed");
  table->clCreateProgramWithBinary = from_binary;
  table->clBuildProgram = build;
  table->clCompileProgram = compile;
  table->clLinkProgram = link_programs;
}

// Under cl_khr_icd 2.0 the loader makes a table of its own, by asking for each function.
static void *function_address(cl_platform_id owner, const char *name) {
  if (!strcmp(name, "clCreateProgramWithBinary")) return from_binary;
  if (!strcmp(name, "clBuildProgram")) return build;
  if (!strcmp(name, "clCompileProgram")) return compile;
  if (!strcmp(name, "clLinkProgram")) return link_programs;
  return real_function(owner, name);
}

void *clGetExtensionFunctionAddress(const char *name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attach);
  if (!strcmp(name, "clGetPlatformInfo")) return real.clGetPlatformInfo;
  if (strcmp(name, "clIcdGetFunctionAddressForPlatformKHR")) return real_extension(name);
  real_function = real_extension(name);
  return real_function ? function_address : NULL;
}
