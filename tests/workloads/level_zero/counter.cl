// Two kernels that share a global variable.
global int counter[3] = {1, 2, 3};
kernel void advance(int by) { counter[get_global_id(0) % 3] += by; }
__attribute__((reqd_work_group_size(8, 1, 1))) kernel void peek(global int *out, int at) {
  *out = counter[at];
}
