// Long unrolled series, which keep NVRTC busy for a second or two.
#include <cuda_fp16.h>

template <int Order> __device__ float series(float x) {
  float sum = 0;
#pragma unroll
  for (int n = 1; n <= Order; n++) sum += sinf(n * x) * powf(x, 1.0f / n);
  return sum;
}

extern "C" __global__ void value(__half *out) {
  out[threadIdx.x] = __float2half(series<64>(__half2float(out[threadIdx.x])));
}
