#include "first.h"

__global__ void first(int *out) { *out = FIRST; }
int on_the_host() { return 1; }
