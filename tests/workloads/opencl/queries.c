// queries SCENARIO [FILE.spv]: uses programs in one way, and prints all that it can observe.
#include "dump.h"

#include <CL/cl_ext.h>
#include <semaphore.h>

#define SHOW(call) printf("%s: %d\n", #call, call)

static const char *il;
static size_t il_size;

static const char *const SOURCE =
    "#warning " MARK "\n"
    "#ifndef N\n#define N 41\n#endif\n"
    "typedef struct { int a; float b; } pair;\n"
    "kernel void value(global int *out) { *out = N; }\n"
    "__attribute__((reqd_work_group_size(4, 2, 1))) __attribute__((vec_type_hint(float4)))\n"
    "kernel void other(global const float *restrict in, constant uint4 *table, pair p,\n"
    "                  local volatile short *scratch, global float *out) {\n"
    "  local float shared[8];\n"
    "  shared[get_local_id(0)] = in[0] + table->x + p.b + *scratch;\n"
    "  barrier(CLK_LOCAL_MEM_FENCE);\n"
    "  *out = shared[1];\n"
    "}\n";
static const char *const CALLER =
    "#warning " MARK "\n"
    "int helper(void);\nkernel void value(global int *out) { *out = helper(); }";

static cl_program built(const char *source, const char *options) {
  cl_program program = from_source(source);
  CHECK(clBuildProgram(program, 0, NULL, options, NULL, NULL));
  return program;
}

static cl_program compiled(const char *source, const char *options) {
  cl_program program = from_source(source);
  CHECK(clCompileProgram(program, 0, NULL, options, 0, NULL, NULL, NULL, NULL));
  return program;
}

static cl_program linked(const char *options, cl_uint count, const cl_program *inputs) {
  cl_int status;
  cl_program program = clLinkProgram(context, 0, NULL, options, count, inputs, NULL, NULL, &status);
  check(status, "clLinkProgram");
  return program;
}

static void build(void) {
  cl_program program = from_source(SOURCE);
  dump_program("before the build", program);
  CHECK(clBuildProgram(program, 0, NULL, "-cl-kernel-arg-info  -DN=5", NULL, NULL));
  dump_executable("with argument information", program);
  dump_executable("with no options", built(SOURCE, NULL));
}

// The pieces spell one source, but only up to their stated lengths.
static void pieces(void) {
  const char *texts[] = {"kernel void value(global int *out) { *out = ", "123456", "; }"};
  for (size_t digits = 1; digits < 3; digits++) {
    size_t lengths[] = {0, digits, 3};
    cl_program program = clCreateProgramWithSource(context, 3, texts, lengths, NULL);
    CHECK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    dump_executable("from pieces", program);
  }
}

static void rebuild(void) {
  cl_program program = built(SOURCE, "-DN=1");
  cl_kernel kernel = kernel_of(program, "value");
  SHOW(clBuildProgram(program, 0, NULL, "-DN=2", NULL, NULL));
  SHOW(clCompileProgram(program, 0, NULL, "-DN=2", 0, NULL, NULL, NULL, NULL));
  SHOW(run_kernel(kernel, devices[0]));
  CHECK(clReleaseKernel(kernel));
  SHOW(clBuildProgram(program, 0, NULL, "-DN=2", NULL, NULL));
  dump_executable("built again", program);
}

static void failure(void) {
  cl_program program = built(SOURCE, "-DN=1");
  SHOW(clBuildProgram(program, 0, NULL, "-DN=" MARK, NULL, NULL));
  // Intel's runtime goes on reporting the earlier binary's type, which after a hit it never saw.
  static const struct query failed[] = {
      QUERY(CL_PROGRAM_BUILD_STATUS, NUMBERS),
      QUERY(CL_PROGRAM_BUILD_OPTIONS, TEXT),
      QUERY(CL_PROGRAM_BUILD_LOG, LOG),
      {0},
  };
  print_answers((struct subject){.program = program, .device = devices[0]}, ask_build, failed);
  cl_int status;
  clCreateKernel(program, "value", &status);
  SHOW(status);
  program = from_source(SOURCE);
  SHOW(clBuildProgram(program, 0, NULL, "-DN=" MARK, NULL, NULL));
  dump_program("never built", program);
  SHOW(clCompileProgram(from_source(MARK), 0, NULL, NULL, 0, NULL, NULL, NULL, NULL));
  cl_program caller = compiled(CALLER, NULL);
  clLinkProgram(context, 0, NULL, NULL, 1, &caller, NULL, NULL, &status);
  SHOW(status);
}

// Each bad call follows a good one that differs only in the fault, so an entry exists for it.
static void bad_calls(void) {
  cl_program good = built(SOURCE, NULL), program = from_source(SOURCE);
  int data;
  SHOW(clBuildProgram(program, 1, NULL, NULL, NULL, NULL));
  SHOW(clBuildProgram(program, 0, devices, NULL, NULL, NULL));
  SHOW(clBuildProgram(program, 0, NULL, NULL, NULL, &data));
  dump_program("still not built", program);
  cl_int status;
  clCreateKernel(good, "absent", &status);
  SHOW(status);
  clCreateKernel(good, NULL, &status);
  SHOW(status);
  cl_kernel kernel;
  SHOW(clCreateKernelsInProgram(good, 1, &kernel, NULL));
  cl_program object = compiled(SOURCE, NULL);
  linked(NULL, 1, &object);
  clLinkProgram(context, 0, NULL, NULL, 1, &object, NULL, &data, &status);
  SHOW(status);
  clLinkProgram(context, 0, NULL, NULL, 0, NULL, NULL, NULL, &status);
  SHOW(status);
  clCreateKernel(object, "value", &status);
  SHOW(status);
}

static struct {
  sem_t done;
  cl_program program;
  cl_build_status status;
  int calls;
} notified;

static void CL_CALLBACK on_built(cl_program program, void *data) {
  notified.program = program;
  notified.calls += data == &notified;
  clGetProgramBuildInfo(program, devices[0], CL_PROGRAM_BUILD_STATUS, sizeof notified.status,
                        &notified.status, NULL);
  sem_post(&notified.done);
}

static void await_callback(cl_program program) {
  sem_wait(&notified.done);
  printf("call %d: ours %d, status %d\n", notified.calls, notified.program == program, notified.status);
}

static void notify(void) {
  sem_init(&notified.done, 0, 0);
  cl_program program = from_source(SOURCE), object = from_source(SOURCE);
  SHOW(clBuildProgram(program, 0, NULL, NULL, on_built, &notified));
  await_callback(program);
  SHOW(run_program(program, devices[0]));
  SHOW(clCompileProgram(object, 0, NULL, "-DN=8", 0, NULL, NULL, on_built, &notified));
  await_callback(object);
  program = clLinkProgram(context, 0, NULL, NULL, 1, &object, on_built, &notified, NULL);
  await_callback(program);
  SHOW(run_program(program, devices[0]));
  SHOW(notified.calls);
}

static void lifetime(void) {
  cl_program program = built(SOURCE, "-cl-kernel-arg-info");
  CHECK(clRetainProgram(program));
  dump_program("retained", program);
  CHECK(clReleaseProgram(program));
  cl_kernel kernel = kernel_of(program, "value");
  CHECK(clRetainKernel(kernel));
  CHECK(clReleaseKernel(kernel));
  cl_int status;
  cl_kernel clone = clCloneKernel(kernel, &status);
  check(status, "clCloneKernel");
  CHECK(clReleaseKernel(kernel));
  SHOW(clBuildProgram(program, 0, NULL, "-DN=2", NULL, NULL));
  CHECK(clReleaseProgram(program));
  dump_kernel(program, clone);
  SHOW(run_kernel(clone, devices[0]));
  CHECK(clReleaseKernel(clone));
  // A new program tends to get the address of the last one.
  for (int i = 0; i < 4; i++) build_and_run(i % 2);
}

static cl_program through_binary(cl_program program) {
  size_t sizes[MAX_DEVICES];
  unsigned char *binaries[MAX_DEVICES];
  CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL));
  for (cl_uint i = 0; i < device_count; i++) binaries[i] = malloc(sizes[i]);
  CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, device_count * sizeof *binaries, binaries, NULL));
  cl_int status;
  cl_program copy = clCreateProgramWithBinary(context, device_count, devices, sizes,
                                              (const unsigned char **)binaries, NULL, &status);
  check(status, "clCreateProgramWithBinary");
  return copy;
}

// An application with a cache of its own.
static void own_binary(void) {
  cl_program copy = through_binary(built(SOURCE, "-DN=9"));
  CHECK(clBuildProgram(copy, 0, NULL, NULL, NULL, NULL));
  SHOW(run_program(copy, devices[0]));
}

static void own_object(void) {
  for (int number = 1; number < 3; number++) {
    cl_program copy = through_binary(compiled(SOURCE, number == 1 ? "-DN=1" : "-DN=2"));
    SHOW(run_program(linked(NULL, 1, &copy), devices[0]));
  }
}

static void compile_and_link(void) {
  cl_program caller = compiled(CALLER, "-cl-kernel-arg-info");
  dump_program("an object", caller);
  cl_program first[] = {caller, compiled("int helper(void) { return 1; }", NULL)};
  dump_executable("linked", linked(NULL, 2, first));
  cl_program helper = compiled("int helper(void) { return 2; }", NULL);
  cl_program second[] = {caller, linked("-create-library", 1, &helper)};
  dump_program("a library", second[1]);
  dump_executable("linked with a library", linked("", 2, second));
  dump_program("the object afterwards", caller);
}

static void embedded_headers(void) {
  const char *source = "#include \"a.h\"\nkernel void value(global int *out) { *out = N; }";
  cl_program headers[] = {from_source("#define N 1\n"), from_source("#define N 2\n")};
  const char *names[] = {"a.h", "b.h", "a.h"};
  for (int first = 0; first < 2; first++) {
    cl_program object = from_source(source);
    CHECK(clCompileProgram(object, 0, NULL, NULL, 2, headers, names + first, NULL, NULL));
    SHOW(run_program(linked(NULL, 1, &object), devices[0]));
  }
}

// Two builds of one source have a variable each.
static void program_variables(void) {
  const char *source = "global int n = 10;\nkernel void value(global int *out) { *out = ++n; }";
  cl_program first = built(source, "-cl-std=CL3.0"), second = built(source, "-cl-std=CL3.0");
  SHOW(run_program(first, devices[0]));
  SHOW(run_program(first, devices[0]));
  SHOW(run_program(second, devices[0]));
  dump_program("with a variable of its own", second);
}

static void specialization(void) {
  cl_program program = clCreateProgramWithIL(context, il, il_size, NULL);
  CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  dump_executable("with the default", program);
  clCreateProgramWithILKHR_fn create =
      clGetExtensionFunctionAddressForPlatform(platform, "clCreateProgramWithILKHR");
  for (int last = 8; last < 10; last++) {
    program = create(context, il, il_size, NULL);
    for (int number = 8; number <= last; number++)
      CHECK(clSetProgramSpecializationConstant(program, 1, sizeof number, &number));
    SHOW(clSetProgramSpecializationConstant(program, 99, sizeof last, &last));
    CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    SHOW(run_program(program, devices[0]));
  }
}

// Intel's runtime and PoCL both ignore a constant that is set after the first build.
static void late_constant(void) {
  cl_program program = clCreateProgramWithIL(context, il, il_size, NULL);
  CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  int number = 8;
  CHECK(clSetProgramSpecializationConstant(program, 1, sizeof number, &number));
  CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  SHOW(run_program(program, devices[0]));
}

// A driver may start a build from what an earlier step left, whatever the new options say.
static void second_thoughts(void) {
  cl_program program = compiled(SOURCE, "-DN=1");
  CHECK(clBuildProgram(program, 0, NULL, "-DN=2", NULL, NULL));
  SHOW(run_program(program, devices[0]));
  program = built(SOURCE, "-DN=3");
  CHECK(clCompileProgram(program, 0, NULL, "-DN=4", 0, NULL, NULL, NULL, NULL));
  SHOW(run_program(linked(NULL, 1, &program), devices[0]));
  CHECK(clCompileProgram(program, 0, NULL, "-DN=5", 0, NULL, NULL, NULL, NULL));
  SHOW(run_program(linked(NULL, 1, &program), devices[0]));
}

static void some_devices(void) {
  cl_program program = from_source(SOURCE);
  CHECK(clBuildProgram(program, device_count - 1, devices + 1, "-DN=3", NULL, NULL));
  dump_program("built for all devices but the first", program);
  SHOW(run_program(program, devices[device_count - 1]));
}

static void devices_reversed(void) {
  cl_program program = from_source(SOURCE);
  cl_device_id reversed[MAX_DEVICES];
  for (cl_uint i = 0; i < device_count; i++) reversed[i] = devices[device_count - 1 - i];
  CHECK(clBuildProgram(program, device_count, reversed, "-DN=3", NULL, NULL));
  SHOW(run_program(program, reversed[0]));
}

static void sub_devices(void) {
  cl_device_partition_property one[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1, 0, 0};
  CHECK(clCreateSubDevices(devices[0], one, MAX_DEVICES, devices, &device_count));
  context = clCreateContext(NULL, device_count, devices, NULL, NULL, NULL);
  cl_program program = built(SOURCE, NULL);
  dump_executable("on parts of a device", program);
  CHECK(clBuildProgram(program, device_count, devices, "-DN=2", NULL, NULL));
  SHOW(run_program(program, devices[0]));
}

int main(int argc, char **argv) {
  static const struct scenario scenarios[] = {
      SCENARIO(build),            SCENARIO(pieces),           SCENARIO(rebuild),
      SCENARIO(failure),          SCENARIO(bad_calls),        SCENARIO(notify),
      SCENARIO(lifetime),         SCENARIO(own_binary),       SCENARIO(own_object),
      SCENARIO(compile_and_link), SCENARIO(embedded_headers), SCENARIO(program_variables),
      SCENARIO(specialization),   SCENARIO(some_devices),     SCENARIO(sub_devices),
      SCENARIO(late_constant),    SCENARIO(second_thoughts),  SCENARIO(devices_reversed),
      {NULL, NULL},
  };
  check(argc < 2, "usage: queries SCENARIO [FILE.spv]");
  if (argv[2]) il = read_file(argv[2], &il_size);
  setlinebuf(stdout);
  open_devices(-1);
  play(scenarios, argv[1]);
}
