// Loads the code of scale.cu through one of the driver's calls, runs it, and prints what it can see.
//
//   driver ROUTE CALL PATH [OPTION=VALUE]...
//
// ROUTE is linked, dlsym or address. The options are JIT options by number. Option 4 is the size
// of the info log.
#include <cuda.h>

#include "host.h"

static const char *route;

static void *entry(const char *base, const char *symbol, void *linked) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = NULL;
  if (!strcmp(route, "linked")) return linked;
  if (!strcmp(route, "dlsym")) return dlsym(driver, symbol);
  // As the CUDA runtime does, ask the function for itself first.
  __typeof__(&cuGetProcAddress) get = dlsym(driver, "cuGetProcAddress_v2");
  get("cuGetProcAddress", (void **)&get, CUDA_VERSION, 0, NULL);
  get(base, &found, CUDA_VERSION, 0, NULL);
  return found;
}

#define TEXT(name) #name
#define CALL(name) ((__typeof__(&name))entry(#name, TEXT(name), name))
#define CHECK(call) ((status = (call)) ? printf("line %d: %d\n", __LINE__, status), exit(0) : (void)0)

static int status;
static char info[4096], errors[4096];
static CUjit_option keys[16] = {3, 4, 5, 6};
static void *values[16] = {info, (void *)sizeof info, errors, (void *)sizeof errors};
static unsigned count = 4;

// A verbose log holds times, so only its shape can be compared.
static void show_logs(void) {
  printf("info: %s, %zd unreported, kernel %s\n", *info ? "some" : "none",
         (size_t)values[1] - strlen(info), strstr(info, "scale") ? "named" : "not named");
  printf("errors: %zu %s\n", (size_t)values[3], errors);
}

static CUmodule link_and_load(const char *call, const char *path, char *image, size_t size) {
  CUlinkState link;
  CUmodule module;
  CUjitInputType type = *image == 'P' ? CU_JIT_INPUT_FATBINARY : CU_JIT_INPUT_PTX;
  void *cubin;
  CHECK(CALL(cuLinkCreate)(count, keys, values, &link));
  if (!strcmp(call, "link-file")) status = CALL(cuLinkAddFile)(link, type, path, 0, NULL, NULL);
  else status = CALL(cuLinkAddData)(link, type, image, size + 1, "image", 0, NULL, NULL);
  show_logs();
  CHECK(status);
  CHECK(CALL(cuLinkComplete)(link, &cubin, &size));
  show_logs();
  show(cubin, size);
  CHECK(CALL(cuModuleLoadData)(&module, cubin));
  CHECK(CALL(cuLinkDestroy)(link));
  return module;
}

static CUmodule load(const char *call, const char *path) {
  size_t size;
  char *image = read_file(path, &size);
  CUmodule module = NULL;
  CUlibrary library = NULL;
  if (!strncmp(call, "link", 4)) module = link_and_load(call, path, image, size);
  if (!strcmp(call, "module-file")) status = CALL(cuModuleLoad)(&module, path);
  if (!strcmp(call, "module")) status = CALL(cuModuleLoadData)(&module, image);
  if (!strcmp(call, "module-fat")) status = CALL(cuModuleLoadFatBinary)(&module, image);
  if (!strcmp(call, "module-options"))
    status = CALL(cuModuleLoadDataEx)(&module, image, count, keys, values);
  if (!strcmp(call, "library"))
    status = CALL(cuLibraryLoadData)(&library, image, keys, values, count, NULL, NULL, 0);
  if (!strcmp(call, "library-file"))
    status = CALL(cuLibraryLoadFromFile)(&library, path, keys, values, count, NULL, NULL, 0);
  memset(image, 0, size);
  show_logs();
  CHECK(status);
  if (library) CHECK(cuLibraryGetModule(&module, library));
  return module;
}

int main(int argc, char **argv) {
  route = argv[1];
  for (int i = 4; i < argc; i++) {
    unsigned at = atoi(argv[i]) == 4 ? 1 : count++;
    keys[at] = atoi(argv[i]);
    values[at] = (void *)atol(strchr(argv[i], '=') + 1);
  }
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CUmodule module = load(argv[2], argv[3]);

  CUfunction kernel;
  CUdeviceptr factor, total, unused;
  int value = 6, threads;
  CHECK(cuModuleGetFunction(&kernel, module, "scale"));
  CHECK(cuModuleGetGlobal(&factor, NULL, module, "factor"));
  CHECK(cuModuleGetGlobal(&total, NULL, module, "total"));
  CHECK(cuModuleGetGlobal(&unused, NULL, module, "only_for_the_host"));
  CHECK(cuMemcpyHtoD(factor, &value, sizeof value));
  CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
  CHECK(cuMemcpyDtoH(&value, total, sizeof value));
  CHECK(cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel));
  printf("total %d, up to %d threads\n", value, threads);
}
