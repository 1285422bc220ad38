#include <version.h>

static __global__ void second(int *out) { *out = SECOND; }
void launch(int *out) { second<<<1, 1>>>(out); }
