// Two kernels, and a function that is not one.
__attribute__((noinline)) float twice(float x) { return 2 * x; }
kernel void scale(global float *x) { *x = twice(*x); }
kernel void shift(global int *x, int by) { *x += by; }
