# shellcheck shell=bash
# Tools that must keep working under `jitcache run`. AddressSanitizer comes with the C compiler.

debian_packages gdb python3 || left_out "the tests with gdb and Python are left out"
