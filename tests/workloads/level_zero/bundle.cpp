// Builds a SPIR-V file through SYCL's kernel compiler, and looks up one of its kernels. With no
// arguments, it launches a kernel of its own and prints why that failed.
#include <fstream>
#include <iostream>
#include <sycl/sycl.hpp>

namespace experimental = sycl::ext::oneapi::experimental;

static int launch() {
  sycl::queue queue{sycl::gpu_selector_v};
  try {
    queue.single_task<class Own>([] {});
  } catch (const sycl::exception &error) {
    std::cout << error.what() << "\n";
  }
  return 0;
}

int main(int argc, char **argv) {
  if (argc == 1) return launch();
  std::ifstream file(argv[1], std::ios::binary);
  std::vector<std::byte> spirv;
  for (char byte; file.get(byte);) spirv.push_back(std::byte(byte));

  sycl::context context{sycl::device{sycl::gpu_selector_v}};
  auto source = experimental::create_kernel_bundle_from_source(
      context, experimental::source_language::spirv, spirv);
  auto kernel = experimental::build(source).ext_oneapi_get_kernel(argv[2]);
  std::cout << context.get_platform().get_info<sycl::info::platform::name>() << ": "
            << kernel.get_info<sycl::info::kernel::function_name>() << "\n";
}
