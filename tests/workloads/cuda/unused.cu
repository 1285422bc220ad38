// A module that no program uses, which lazy loading never compiles.
__global__ void never_launched(int *out) { *out = 1; }
