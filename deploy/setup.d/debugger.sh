# shellcheck shell=bash
# Tools that must keep working under `jitcache run`, and C libraries that are not ours.
# AddressSanitizer comes with the C compiler.

debian_packages gdb python3 valgrind musl-tools libc6-i386 ||
  left_out "the tests with gdb, Python, Valgrind, musl and 32-bit programs are left out"
