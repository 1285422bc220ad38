// Prints everything that can be asked about a program and its kernels, in a form that is the same
// for two real builds.
#pragma once

#include "host.h"

// A word in the sources' warnings and errors. Logs also hold the names of temporary files.
#define MARK "look_here"

enum form { NUMBERS, TEXT, LOG, HANDLES, ANY_SIZES };

struct query {
  const char *name;
  cl_uint id;
  enum form form;
};

#define QUERY(id, form) {#id, id, form}

struct subject {
  cl_program program;
  cl_kernel kernel;
  cl_device_id device;
  cl_uint argument;
};

typedef cl_int ask_fn(struct subject, cl_uint id, size_t capacity, void *value, size_t *size);

#define ASK(name, function, ...)                                                                \
  static cl_int name(struct subject s, cl_uint id, size_t capacity, void *value, size_t *size) { \
    return function(__VA_ARGS__, id, capacity, value, size);                                    \
  }

ASK(ask_program, clGetProgramInfo, s.program)
ASK(ask_build, clGetProgramBuildInfo, s.program, s.device)
ASK(ask_kernel, clGetKernelInfo, s.kernel)
ASK(ask_group, clGetKernelWorkGroupInfo, s.kernel, s.device)
ASK(ask_argument, clGetKernelArgInfo, s.kernel, s.argument)

static void print_handle(struct subject subject, void *handle) {
  for (cl_uint i = 0; i < device_count; i++)
    if (handle == devices[i]) return (void)printf(" device-%u", i);
  printf(handle == context ? " our-context" : handle == subject.program ? " our-program" : " other");
}

static void print_answers(struct subject subject, ask_fn *ask, const struct query *query) {
  static union {
    char text[1 << 16];
    size_t sizes[1];
    void *handles[1];
  } value;
  for (; query->name; query++) {
    size_t size = 0, again = 0;
    memset(&value, 0, sizeof value);
    cl_int status = ask(subject, query->id, 0, NULL, &size);
    if (!status && size) status = ask(subject, query->id, size, &value, &again);
    printf("%s:", query->name);
    if (status) {
      printf(" error %d\n", status);
      continue;
    }
    if (query->form == NUMBERS)
      for (size_t i = 0; i < size; i++) printf("%s%02x", i ? "" : " ", value.text[i] & 0xff);
    if (query->form == TEXT) printf(" %zu \"%s\"", size, value.text);
    if (query->form == LOG)
      printf(" marked %d, terminated %d", !!strstr(value.text, MARK), strlen(value.text) + 1 == size);
    for (size_t i = 0; i < size / sizeof(size_t); i++) {
      if (query->form == HANDLES) print_handle(subject, value.handles[i]);
      if (query->form == ANY_SIZES) printf(value.sizes[i] ? " some" : " none");
    }
    if (size > 1) printf(", in too little space %d", ask(subject, query->id, size - 1, &value, NULL));
    printf(size == again ? "\n" : ", with two sizes\n");
  }
}

static void dump_kernel(cl_program program, cl_kernel kernel) {
  static const struct query general[] = {
      QUERY(CL_KERNEL_FUNCTION_NAME, TEXT),
      QUERY(CL_KERNEL_NUM_ARGS, NUMBERS),
      QUERY(CL_KERNEL_REFERENCE_COUNT, NUMBERS),
      QUERY(CL_KERNEL_CONTEXT, HANDLES),
      QUERY(CL_KERNEL_PROGRAM, HANDLES),
      QUERY(CL_KERNEL_ATTRIBUTES, TEXT),
      {0},
  };
  static const struct query group[] = {
      QUERY(CL_KERNEL_WORK_GROUP_SIZE, NUMBERS),
      QUERY(CL_KERNEL_COMPILE_WORK_GROUP_SIZE, NUMBERS),
      QUERY(CL_KERNEL_LOCAL_MEM_SIZE, NUMBERS),
      QUERY(CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, NUMBERS),
      QUERY(CL_KERNEL_PRIVATE_MEM_SIZE, NUMBERS),
      {0},
  };
  static const struct query argument[] = {
      QUERY(CL_KERNEL_ARG_ADDRESS_QUALIFIER, NUMBERS),
      QUERY(CL_KERNEL_ARG_ACCESS_QUALIFIER, NUMBERS),
      QUERY(CL_KERNEL_ARG_TYPE_NAME, TEXT),
      QUERY(CL_KERNEL_ARG_TYPE_QUALIFIER, NUMBERS),
      QUERY(CL_KERNEL_ARG_NAME, TEXT),
      {0},
  };
  struct subject subject = {program, kernel, devices[0], 0};
  print_answers(subject, ask_kernel, general);
  print_answers(subject, ask_group, group);
  cl_uint count;
  CHECK(clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL));
  // The last index is one too many.
  for (; subject.argument <= count; subject.argument++)
    print_answers(subject, ask_argument, argument);
}

static void dump_program(const char *title, cl_program program) {
  static const struct query general[] = {
      QUERY(CL_PROGRAM_REFERENCE_COUNT, NUMBERS),
      QUERY(CL_PROGRAM_CONTEXT, HANDLES),
      QUERY(CL_PROGRAM_NUM_DEVICES, NUMBERS),
      QUERY(CL_PROGRAM_DEVICES, HANDLES),
      QUERY(CL_PROGRAM_SOURCE, TEXT),
      QUERY(CL_PROGRAM_IL, NUMBERS),
      QUERY(CL_PROGRAM_BINARY_SIZES, ANY_SIZES),
      QUERY(CL_PROGRAM_NUM_KERNELS, NUMBERS),
      QUERY(CL_PROGRAM_KERNEL_NAMES, TEXT),
      QUERY(CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT, NUMBERS),
      QUERY(CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT, NUMBERS),
      {"an unknown query", 0x7fff, NUMBERS},
      {0},
  };
  static const struct query build[] = {
      QUERY(CL_PROGRAM_BUILD_STATUS, NUMBERS),
      QUERY(CL_PROGRAM_BUILD_OPTIONS, TEXT),
      QUERY(CL_PROGRAM_BUILD_LOG, LOG),
      QUERY(CL_PROGRAM_BINARY_TYPE, NUMBERS),
      QUERY(CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE, NUMBERS),
      {0},
  };
  printf("== %s\n", title);
  print_answers((struct subject){.program = program}, ask_program, general);
  for (cl_uint i = 0; i < device_count; i++)
    print_answers((struct subject){.program = program, .device = devices[i]}, ask_build, build);
}

// The program, all its kernels, and the result on each device.
static void dump_executable(const char *title, cl_program program) {
  dump_program(title, program);
  cl_kernel kernels[8];
  cl_uint count;
  CHECK(clCreateKernelsInProgram(program, 8, kernels, &count));
  for (cl_uint i = 0; i < count; i++) dump_kernel(program, kernels[i]);
  dump_program("with kernels", program);
  for (cl_uint i = 0; i < count; i++) CHECK(clReleaseKernel(kernels[i]));
  for (cl_uint i = 0; i < device_count; i++) printf("result %d\n", run_program(program, devices[i]));
}
