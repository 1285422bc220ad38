// C = A × B for N × N matrices. Each work-item keeps ROWS × COLUMNS results in registers, and takes
// DEPTH steps at a time.
__attribute__((reqd_work_group_size(2, 2, 1)))
kernel void multiply(global const int *a, global const int *b, global int *c) {
  const int top = get_global_id(0) * ROWS, left = get_global_id(1) * COLUMNS;
  int sums[ROWS][COLUMNS] = {{0}};
  for (int start = 0; start < N; start += DEPTH) {
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
#pragma unroll
      for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
          sums[i][j] += a[(top + i) * N + start + k] * b[(start + k) * N + left + j];
  }
#pragma unroll
  for (int i = 0; i < ROWS; i++)
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) c[(top + i) * N + left + j] = sums[i][j];
}
