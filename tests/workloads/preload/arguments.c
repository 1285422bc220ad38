// Calls the hooked function that has the most arguments. With -DLIBRARY, it is that function.
#include <stdio.h>

int hiprtcLinkAddData(long a, long b, long c, long d, long e, long f, long g, long h);

#ifdef LIBRARY
int hiprtcLinkAddData(long a, long b, long c, long d, long e, long f, long g, long h) {
  printf("%ld %ld %ld %ld %ld %ld %ld %ld\n", a, b, c, d, e, f, g, h);
  return 9;
}
#else
int main(void) { printf("%d\n", hiprtcLinkAddData(1, 2, 0, 4, 0, 6, 7, 8)); }
#endif
