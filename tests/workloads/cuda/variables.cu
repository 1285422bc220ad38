// Reads and writes each kind of device variable, from the host and from a kernel.
#include <cstdio>

__device__ int counter = 10;
__constant__ int weights[2] = {2, 3};
__managed__ int shared_with_host = 100;
static __device__ int hidden = 1000;
static __device__ int only_for_the_host = 5;

static __device__ __noinline__ int weigh(int x) { return x * weights[0] + weights[1]; }

static __global__ void advance() {
  counter = weigh(counter);
  shared_with_host += counter;
  hidden += 1;
  printf("on the device: %d\n", counter);
}

static void step() {
  advance<<<1, 1>>>();
  cudaDeviceSynchronize();
  int values[3] = {};
  cudaMemcpyFromSymbol(&values[0], counter, sizeof(int));
  cudaMemcpyFromSymbol(&values[1], hidden, sizeof(int));
  cudaMemcpyFromSymbol(&values[2], only_for_the_host, sizeof(int));
  printf("%d %d %d %d\n", values[0], shared_with_host, values[1], values[2]);
}

int main() {
  // The runtime loads a module with managed variables before it has a context. A miss must leave
  // these flags free to be set.
  cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);
  step();
  int one = 1, others[2] = {10, 4};
  cudaMemcpyToSymbol(counter, &one, sizeof one);
  cudaMemcpyToSymbol(weights, others, sizeof others);
  shared_with_host = 0;
  step();
  return cudaGetLastError();
}
