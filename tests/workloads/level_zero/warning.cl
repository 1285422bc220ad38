// It runs out of registers, which the compiler warns of.
__attribute__((intel_reqd_sub_group_size(32))) kernel void crowded(volatile global float16 *x) {
  size_t i = get_global_id(0);
  float16 a = x[i], b = x[i + 1], c = x[i + 2];
  x[i] = c, x[i + 1] = a, x[i + 2] = b;
}
