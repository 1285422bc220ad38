// Allocates nothing, and needs only its C library.
#include <unistd.h>

int main(void) { return write(1, "hello\n", 6) != 6; }
