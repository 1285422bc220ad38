// Creates Level Zero modules, and prints all that can be asked of them.
//
// Each argument is one step:
//   il=FILE, native=FILE   adds an input
//   flags=TEXT, ID=VALUE   gives the last input its build flags, or a specialization constant
//   unknown                chains an extension that nobody knows
//   no-log                 asks for no build log
//   build, link            makes a module of the one input, or of all through the program extension
//   join                   links the modules so far dynamically
//   global=NAME, kernels   looks a variable up in the last module, or creates its kernels
//   set=NAME=VALUE         sets an environment variable
//
// With LOADER defined, it opens that library instead of being linked to it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <level_zero/ze_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef LOADER
#define ZE(name) ((__typeof__(&name))dlsym(dlopen(LOADER, RTLD_LAZY), #name))
#else
#define ZE(name) name
#endif

#define MUST(call)                                              \
  do {                                                          \
    ze_result_t failure = call;                                 \
    if (failure) exit(fprintf(stderr, "%s: %#x\n", #call, failure) > 0); \
  } while (0)

enum { MOST = 8 };

static ze_context_handle_t context;
static ze_device_handle_t device;
static ze_module_handle_t modules[MOST];
static uint32_t module_count;

static struct {
  uint32_t count;
  ze_module_format_t format;
  size_t sizes[MOST];
  const uint8_t *code[MOST];
  const char *flags[MOST];
  ze_module_constants_t constants[MOST];
  uint32_t ids[MOST][MOST];
  uint64_t values[MOST][MOST];
  const void *pointers[MOST][MOST];
  bool unknown, no_log;
} next;

static void add_input(ze_module_format_t format, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) abort();
  size_t size = ftell(file);
  uint8_t *code = malloc(size);
  rewind(file);
  if (fread(code, 1, size, file) != size || fclose(file)) abort();
  next.format = format;
  next.sizes[next.count] = size;
  next.code[next.count++] = code;
}

static void add_constant(uint32_t id, uint64_t value) {
  uint32_t input = next.count - 1, at = next.constants[input].numConstants++;
  next.ids[input][at] = id;
  next.values[input][at] = value;
  next.pointers[input][at] = &next.values[input][at];
  next.constants[input].pConstantIds = next.ids[input];
  next.constants[input].pConstantValues = next.pointers[input];
}

static void print_log(ze_module_build_log_handle_t log) {
  size_t size = 0;
  MUST(ZE(zeModuleBuildLogGetString)(log, &size, NULL));
  char *text = malloc(size);
  MUST(ZE(zeModuleBuildLogGetString)(log, &size, text));
  printf("log of %zu: %s\n", size, text);
  MUST(ZE(zeModuleBuildLogDestroy)(log));
}

static void print_binary(ze_module_handle_t module) {
  size_t size = 0;
  MUST(ZE(zeModuleGetNativeBinary)(module, &size, NULL));
  uint8_t *binary = malloc(size);
  MUST(ZE(zeModuleGetNativeBinary)(module, &size, binary));
  printf("binary ");
  for (size_t i = 0; i < size; i++) printf("%02x", binary[i]);
  puts("");
}

static void create(bool is_link) {
  const ze_module_constants_t *constants[MOST];
  for (int i = 0; i < MOST; i++)
    constants[i] = next.constants[i].numConstants ? &next.constants[i] : NULL;
  ze_module_program_exp_desc_t program = {
      ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC, NULL, next.count, next.sizes, next.code,
      next.flags, constants};
  ze_module_desc_t description = {
      ZE_STRUCTURE_TYPE_MODULE_DESC, is_link ? &program : NULL, next.format, next.sizes[0],
      next.code[0], is_link ? NULL : next.flags[0], is_link ? NULL : constants[0]};
  ze_base_desc_t unknown = {0x7ffffff0, NULL};
  if (next.unknown) *(is_link ? &program.pNext : &description.pNext) = &unknown;

  ze_module_handle_t module = NULL;
  ze_module_build_log_handle_t log = NULL;
  ze_result_t result =
      ZE(zeModuleCreate)(context, device, &description, &module, next.no_log ? NULL : &log);
  printf("result %#x\n", result);
  if (log) print_log(log);
  memset(&next, 0, sizeof next);
  if (result) return;
  ze_module_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_MODULE_PROPERTIES};
  MUST(ZE(zeModuleGetProperties)(module, &properties));
  printf("imports %u\n", properties.flags);
  print_binary(modules[module_count++] = module);
}

static void print_kernels(ze_module_handle_t module) {
  uint32_t count = 0;
  const char *names[MOST];
  MUST(ZE(zeModuleGetKernelNames)(module, &count, NULL));
  MUST(ZE(zeModuleGetKernelNames)(module, &count, names));
  for (uint32_t i = 0; i < count; i++) {
    ze_kernel_desc_t description = {ZE_STRUCTURE_TYPE_KERNEL_DESC, NULL, 0, names[i]};
    ze_kernel_properties_t is = {.stype = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES};
    ze_kernel_handle_t kernel;
    MUST(ZE(zeKernelCreate)(module, &description, &kernel));
    MUST(ZE(zeKernelGetProperties)(kernel, &is));
    printf("kernel %s: %u arguments, group %u, SIMD %u, spills %u\n", names[i], is.numKernelArgs,
           is.requiredGroupSizeX, is.maxSubgroupSize, is.spillMemSize);
    MUST(ZE(zeKernelDestroy)(kernel));
  }
}

static void print_global(ze_module_handle_t module, const char *name) {
  static void *last;
  void *address = NULL;
  size_t size = 0;
  MUST(ZE(zeModuleGetGlobalPointer)(module, name, &size, &address));
  printf("global %s: %zu bytes at %s address\n", name, size, address == last ? "the same" : "a new");
  last = address;
}

static char *after(char *argument, const char *prefix) {
  return strncmp(argument, prefix, strlen(prefix)) ? NULL : argument + strlen(prefix);
}

int main(int argc, char **argv) {
  uint32_t one = 1, id;
  uint64_t value;
  ze_driver_handle_t driver;
  ze_context_desc_t plain = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
  MUST(ZE(zeInit)(ZE_INIT_FLAG_GPU_ONLY));
  MUST(ZE(zeDriverGet)(&one, &driver));
  MUST(ZE(zeDeviceGet)(driver, &one, &device));
  MUST(ZE(zeContextCreate)(driver, &plain, &context));
  for (int i = 1; i < argc; i++) {
    char *step = argv[i], *rest;
    if ((rest = after(step, "il="))) add_input(ZE_MODULE_FORMAT_IL_SPIRV, rest);
    else if ((rest = after(step, "native="))) add_input(ZE_MODULE_FORMAT_NATIVE, rest);
    else if ((rest = after(step, "flags="))) next.flags[next.count - 1] = rest;
    else if ((rest = after(step, "global="))) print_global(modules[module_count - 1], rest);
    else if ((rest = after(step, "set="))) putenv(rest);
    else if (sscanf(step, "%u=%" SCNx64, &id, &value) == 2) add_constant(id, value);
    else if (!strcmp(step, "unknown")) next.unknown = true;
    else if (!strcmp(step, "no-log")) next.no_log = true;
    else if (!strcmp(step, "build")) create(false);
    else if (!strcmp(step, "link")) create(true);
    else if (!strcmp(step, "join")) MUST(ZE(zeModuleDynamicLink)(module_count, modules, NULL));
    else if (!strcmp(step, "kernels")) print_kernels(modules[module_count - 1]);
    else abort();
  }
  while (module_count) MUST(ZE(zeModuleDestroy)(modules[--module_count]));
  MUST(ZE(zeContextDestroy)(context));
}
