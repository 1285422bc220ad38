// Integrates a pendulum with series of several orders, one kernel each. The step size reaches the
// kernels, and their count of steps comes back, in device_global variables. It is plain SYCL and
// knows nothing of jitcache.
#include <cstdio>
#include <sycl/sycl.hpp>
#include <utility>

namespace oneapi = sycl::ext::oneapi::experimental;

oneapi::device_global<float> step_size;
oneapi::device_global<int> steps_taken;

// The Taylor series of angle'' = -sin(angle), by recurrences that unroll to straight code.
template <int Order> void advance(float &angle, float &speed, float step) {
  float series[Order + 1] = {angle, speed};
  float sine[Order] = {sycl::sin(angle)}, cosine[Order] = {sycl::cos(angle)};
#pragma unroll
  for (int n = 1; n < Order; n++) {
    series[n + 1] = -sine[n - 1] / (n * (n + 1));
#pragma unroll
    for (int k = 1; k < Order; k++) {
      if (k > n) continue;
      sine[n] += k * series[k] * cosine[n - k] / n;
      cosine[n] -= k * series[k] * sine[n - k] / n;
    }
  }
  angle = series[Order];
  speed = 0;
#pragma unroll
  for (int n = Order - 1; n >= 0; n--) {
    speed = speed * step + angle;
    angle = angle * step + series[n];
  }
}

constexpr int PENDULUMS = 64, STEPS = 100;

template <int Order> void swing(sycl::queue &queue, float *angles) {
  queue.parallel_for(sycl::nd_range<1>(PENDULUMS, 16), [=](sycl::nd_item<1> item) {
    size_t index = item.get_global_id(0);
    float angle = 3.0f * (index + 1) / PENDULUMS, speed = 0;
    for (int i = 0; i < STEPS; i++) advance<Order>(angle, speed, step_size);
    angles[index] = angle;
    if (index == 0) steps_taken.get() += STEPS;
  });
  queue.wait_and_throw();
}

template <int... Index> void swing_all(sycl::queue &queue, float *angles, std::integer_sequence<int, Index...>) {
  (swing<20 + 2 * Index>(queue, angles), ...);
}

int main() {
  sycl::queue queue;
  float *angles = sycl::malloc_shared<float>(PENDULUMS, queue), step = 0.1f;
  queue.copy(&step, step_size).wait();
  swing_all(queue, angles, std::make_integer_sequence<int, 12>());
  int steps;
  queue.copy(steps_taken, &steps).wait();
  std::printf("after %d steps in all, the widest pendulum is at %.3f\n", steps, angles[PENDULUMS - 1]);
  sycl::free(angles, queue);
}
