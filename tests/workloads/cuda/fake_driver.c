// Stands in for libcuda.so.1, to make what one real GPU cannot: unlike GPUs, and a cubin that is
// refused. It prints each link, load and new context.
//
// FAKE_GPUS lists compute capabilities, as in "90,80". FAKE_CURRENT is the context's GPU, if there
// is a context. FAKE_REFUSE is a flag.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static int own_context = -1;
static char cubin[32];

static int capability(int device) { return atoi(getenv("FAKE_GPUS") + 3 * device); }

static int current(void) {
  return getenv("FAKE_CURRENT") ? atoi(getenv("FAKE_CURRENT")) : own_context;
}

static int load(const char *image) {
  int is_cubin = *image == 0x7f;
  if (is_cubin && getenv("FAKE_REFUSE")) return 200;
  printf("load %s\n", is_cubin ? image + 4 : "the image");
  return 0;
}

int cuModuleLoadDataEx(void **module, const char *image) { return load(image); }
int cuLibraryLoadData(void **library, const char *image) { return load(image); }

int cuLinkComplete(void *link, char **start, size_t *size) {
  puts("link");
  *size = 1 + sprintf(*start = cubin, "\177ELFsm_%d", capability(current()));
  return 0;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) {
  printf("context on %d\n", own_context = device);
  return 0;
}

int cuCtxDestroy_v2(void *context) { return puts("context destroyed"), own_context = -1, 0; }
int cuCtxGetCurrent(void **context) { return *context = current() < 0 ? NULL : cubin, 0; }
int cuCtxGetDevice(int *device) { return *device = current(), 0; }
int cuDeviceGetCount(int *count) { return *count = (strlen(getenv("FAKE_GPUS")) + 1) / 3, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 75 ? capability(device) / 10 : capability(device) % 10;
  return 0;
}

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuDriverGetVersion)
SUCCEEDS(cuDeviceGetName)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuLinkCreate_v2)
SUCCEEDS(cuLinkAddData_v2)
SUCCEEDS(cuLinkDestroy)
