// Stands for the HIP runtime on a machine with the GPU that FAKE_GPU names. hipRTC asks no more of it.
#define _GNU_SOURCE
#include "../counter/events.h"

int hipGetDevice(int *device) { return *device = 0; }

int hipGetDevicePropertiesR0600(char *properties, int device) {
  enum { ARCHITECTURE_AT = 1160 };
  strcpy(properties, "gfx, as a name");
  strcpy(properties + ARCHITECTURE_AT, variable_of("FAKE_GPU"));
  return device;
}
