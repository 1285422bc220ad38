// globals global|image-global NUMBER: changes a device_global from a kernel and from the host.
//
// Even without a cache, DPC++ 2025.3 loses the host's writes to a variable that is in several
// images, so this program is kept to one.
#include <iostream>
#include <string>
#include <sycl/sycl.hpp>

namespace oneapi = sycl::ext::oneapi::experimental;

oneapi::device_global<int> in_allocation;
oneapi::device_global<int, decltype(oneapi::properties(oneapi::device_image_scope))> in_image;

template <auto &Global> void use(int number) {
  sycl::queue queue;
  int *out = sycl::malloc_shared<int>(1, queue);
  auto add_one = [&] {
    queue.single_task([=] { *out = ++Global.get(); }).wait();
    std::cout << *out << ' ';
  };
  add_one();
  queue.copy(&number, Global).wait();
  add_one();
  queue.copy(Global, &number).wait();
  std::cout << number << '\n';
  sycl::free(out, queue);
}

int main(int, char **argv) {
  int number = std::stoi(argv[2]);
  argv[1] == std::string("global") ? use<in_allocation>(number) : use<in_image>(number);
}
