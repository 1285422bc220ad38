// Three kernels, a specialization constant and a device global of each scope. Prints their results.
#include <cstdio>
#include <sycl/sycl.hpp>

namespace oneapi = sycl::ext::oneapi::experimental;

oneapi::device_global<long[3]> in_context;
oneapi::device_global<int, decltype(oneapi::properties{oneapi::device_image_scope})> in_image;
constexpr sycl::specialization_id<int> factor(7);

class Advance;
class Scale;
class Square;

int main() {
  sycl::queue queue{sycl::property::queue::in_order{}};
  int *values = sycl::malloc_shared<int>(2, queue);
  values[0] = 6;
  values[1] = 5;
  queue.single_task<Advance>([] {
    in_context[1] += 100;
    in_image = in_image + 1;
  });
  queue.submit([&](sycl::handler &handler) {
    handler.single_task<Scale>([=](sycl::kernel_handler kernel) {
      values[0] *= kernel.get_specialization_constant<factor>();
    });
  });
  queue.single_task<Square>([=] { values[1] *= values[1]; });
  queue.wait();
  std::printf("%d %d\n", values[0], values[1]);
  sycl::free(values, queue);
}
