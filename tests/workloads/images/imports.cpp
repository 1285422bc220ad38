// With image dependencies allowed, one kernel imports a function from another image, and the other
// needs DPC++'s bfloat16 library. Prints the same as app.cpp.
#include <cstdio>
#include <sycl/sycl.hpp>

SYCL_EXTERNAL __attribute__((noinline)) int multiply(int a, int b) { return a * b; }

class Import;
class Convert;

int main() {
  sycl::queue queue;
  int *values = sycl::malloc_shared<int>(2, queue);
  values[0] = 6;
  values[1] = 25;
  queue.single_task<Import>([=] { values[0] = multiply(values[0], 7); });
  queue.single_task<Convert>([=] { values[1] = sycl::ext::oneapi::bfloat16(float(values[1])); });
  queue.wait();
  std::printf("%d %d\n", values[0], values[1]);
  sycl::free(values, queue);
}
