// Two kernels, and a function that is not one.
__device__ __noinline__ float twice(float x) { return 2 * x; }
extern "C" __global__ void scale(float *x) { *x = twice(*x); }
extern "C" __global__ void shift(int *x, int by) { *x += by; }
