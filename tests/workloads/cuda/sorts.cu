// Thrust's sorts over several types. Built as PTX only, it takes seconds to load. The time of the
// load goes to standard error when there is an argument.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/sort.h>

#include <chrono>
#include <cstdio>

__global__ void marker() {}

struct ByRemainder {
  template <class T> __device__ bool operator()(T a, T b) const {
    return static_cast<long>(a) % 97 < static_cast<long>(b) % 97;
  }
};

template <class T> void sort_all() {
  thrust::host_vector<T> numbers(50000);
  for (size_t i = 0; i < numbers.size(); i++) numbers[i] = static_cast<T>(i * 7919 % 10007);
  thrust::device_vector<T> keys = numbers, values = numbers;
  thrust::sort(keys.begin(), keys.end());
  thrust::stable_sort(values.begin(), values.end(), ByRemainder());
  thrust::stable_sort_by_key(values.begin(), values.end(), keys.begin());
  numbers = keys;
  unsigned long sum = 0;
  for (T number : numbers) sum = sum * 31 + static_cast<unsigned long>(number);
  printf("%lx\n", sum);
}

int main(int argc, char **) {
  cudaFree(nullptr);
  // The first use of a kernel makes the runtime call cuLibraryLoadData, and little else.
  cudaKernel_t kernel;
  auto start = std::chrono::steady_clock::now();
  cudaGetKernel(&kernel, marker);
  std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (argc > 1) fprintf(stderr, "%.9f\n", taken.count());

  sort_all<int>();
#ifndef ONE_TYPE
  sort_all<short>();
  sort_all<long>();
  sort_all<float>();
  sort_all<double>();
#endif
  return cudaGetLastError();
}
