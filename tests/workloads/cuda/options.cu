// The code that driver.c loads, and kernels whose machine code each JIT option changes.
#include <cassert>
#include <cstdio>

#include "scale.cu"

__constant__ float weights[48];

__device__ __noinline__ float weigh(float x) { return x * weights[3] + total; }

extern "C" __global__ void needs_registers(float *out, const float *in, int rounds) {
  float values[48], sum = 0;
#pragma unroll
  for (int i = 0; i < 48; i++) values[i] = in[i * rounds + threadIdx.x];
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < 48; i++) values[i] = values[i] * values[(i + 7) % 48] + weights[i];
#pragma unroll
  for (int i = 0; i < 48; i++) sum += values[i];
  out[threadIdx.x] = weigh(sum) / in[0];
}

extern "C" __global__ void __launch_bounds__(256, 2) calls_the_driver(int *number) {
  assert(number);
  int *copy = static_cast<int *>(malloc(sizeof *copy));
  printf("%d\n", *copy = *number);
  free(copy);
}
