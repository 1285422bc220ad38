// Loads a file as a module or a library, and exits with the driver's status.
//
//   load {module|library} PATH [OPTION=VALUE]...
#include "host.h"

int cuModuleLoadDataEx(void **, const void *, unsigned, void *, void *);
int cuLibraryLoadData(void **, const void *, void *, void *, unsigned, void *, void *, unsigned);

int main(int argc, char **argv) {
  if (argc < 3 || argc > 11) return 1;
  size_t size;
  void *loaded, *image = read_file(argv[2], &size);
  unsigned count = argc - 3, keys[8];
  size_t values[8];
  for (unsigned i = 0; i < count; i++) sscanf(argv[3 + i], "%u=%zu", &keys[i], &values[i]);
  if (!strcmp(argv[1], "module")) return cuModuleLoadDataEx(&loaded, image, count, keys, values);
  return cuLibraryLoadData(&loaded, image, keys, values, count, NULL, NULL, 0);
}
