// Loads a file as a module or a library, and exits with the driver's status.
//
//   load {module|library} PATH
#include "host.h"

int cuModuleLoadDataEx(void **, const void *, unsigned, void *, void *);
int cuLibraryLoadData(void **, const void *, void *, void *, unsigned, void *, void *, unsigned);

int main(int argc, char **argv) {
  if (argc != 3) return 1;
  size_t size;
  void *loaded, *image = read_file(argv[2], &size);
  if (!strcmp(argv[1], "module")) return cuModuleLoadDataEx(&loaded, image, 0, NULL, NULL);
  return cuLibraryLoadData(&loaded, image, NULL, NULL, 0, NULL, NULL, 0);
}
