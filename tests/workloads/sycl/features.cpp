// features SCENARIO [NUMBER]: uses one feature of SYCL, and prints its results. All are in one program
// because the compiler is slow.
#include <cmath>
#include <complex>
#include <iostream>
#include <string>
#include <sycl/sycl.hpp>

constexpr sycl::specialization_id<int> factor(7);

class Bundled;

int main(int argc, char **argv) {
  std::string scenario = argv[1];
  int number = argc > 2 ? std::stoi(argv[2]) : 0;
  sycl::queue queue;
  int *out = sycl::malloc_shared<int>(1, queue);
  if (scenario == "plain") {
    queue.single_task([=] { *out = number + 1; });
  } else if (scenario == "constant") {
    queue.submit([&](sycl::handler &group) {
      if (number) group.set_specialization_constant<factor>(number);
      group.single_task([=](sycl::kernel_handler kernel) {
        *out = 10 * kernel.get_specialization_constant<factor>();
      });
    });
  } else if (scenario == "bundle") {
    auto input = sycl::get_kernel_bundle<sycl::bundle_state::input>(
        queue.get_context(), {sycl::get_kernel_id<Bundled>()});
    auto executable = sycl::link(sycl::compile(input));
    queue.submit([&](sycl::handler &group) {
      group.use_kernel_bundle(executable);
      group.single_task<Bundled>([=] { *out = 2 * number; });
    });
  } else if (scenario == "library") {
    queue.single_task([=] {
      std::complex<float> root = std::sqrt(std::complex<float>(-number, 0));
      *out = 0.5f + root.imag() + std::cbrt(27.0f * number / number);
    });
  } else {
    return 2;
  }
  queue.wait_and_throw();
  std::cout << *out << '\n';
  sycl::free(out, queue);
}
