// Has no external name, so any number of copies can be in one program. Each prints its own count.
#include <cstdio>
#include <cstdlib>

#ifdef UNNAMED
#define PRIVATE
namespace {
#else
#define PRIVATE static
#endif

PRIVATE __device__ int launches;

PRIVATE __global__ void count() { printf("launch %d\n", ++launches); }

PRIVATE void launch() {
  count<<<1, 1>>>();
  count<<<1, 1>>>();
  if (cudaDeviceSynchronize()) abort();
}

// The program calls every function in this section.
__attribute__((used, section("twins"))) PRIVATE void (*entry)() = launch;

#ifdef UNNAMED
}
#endif
