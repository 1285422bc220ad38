# shellcheck shell=bash disable=SC2154
# TileLang, TVM-FFI and CuTe DSL, on top of the frameworks' Python, and what builds a wheel with CMake.

pins=(tilelang==0.1.16 apache-tvm-ffi==0.1.12 nvidia-cutlass-dsl==4.9.1 scikit-build-core==0.11.6)
if is_current kernel-libraries "${pins[@]}"; then
  :
elif "$toolchain/frameworks/bin/python" -m venv --clear --system-site-packages "$toolchain/kernel-libraries"; then
  say "installing ${pins[*]}"
  "$toolchain/kernel-libraries/bin/pip" install --quiet --no-compile "${pins[@]}" >&2
  echo "${pins[*]}" >"$toolchain/kernel-libraries/.pins"
else
  left_out "the part 'frameworks' is missing: the kernel libraries are left out"
fi
