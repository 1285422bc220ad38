# shellcheck shell=bash disable=SC2154

if [ -d "$toolchain/aarch64" ]; then
  link_cpp_statically aarch64
  # Real systems have them beside the C library.
  cp "$toolchain"/aarch64/{lib/gcc/aarch64-*/*/lib{gcc_s.so.1,stdc++.so.6},aarch64-conda-linux-gnu/sysroot/lib64/}
fi
