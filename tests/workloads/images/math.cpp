// A kernel that calls into both of DPC++'s device libraries for NVIDIA GPUs.
#include <cstring>
#include <sycl/sycl.hpp>

void run(sycl::queue &queue, float *x) {
  queue.parallel_for<class Math>(8, [=](sycl::id<1> i) {
    x[i] = sycl::tgamma(x[i]) + std::memcmp(x + 8, x + 16, i);
  });
}
