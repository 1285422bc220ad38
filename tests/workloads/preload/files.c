// Opens and probes a file, many times.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void) {
  struct stat status;
  for (int i = 0; i < 100000; i++)
    if (close(open("/dev/null", O_RDONLY)) || stat("/dev/null", &status)) return 1;
}
