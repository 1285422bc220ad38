// The code that driver.c loads.
#ifndef FIRST
#define FIRST 7
#endif

__constant__ int factor = 1;
__device__ int total = FIRST;
__device__ int only_for_the_host = 3;

extern "C" __global__ void scale() { total *= factor; }
