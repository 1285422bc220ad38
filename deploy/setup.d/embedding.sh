# shellcheck shell=bash disable=SC2154
# cbindgen, which writes jitcache.h, and the build tools that the C example is tested with.

if ! is_current embedding cbindgen@0.29.2; then
  say "installing cbindgen@0.29.2"
  cargo install --quiet --locked --debug --root "$toolchain/embedding" cbindgen@0.29.2 >&2 || exit
  echo cbindgen@0.29.2 >"$toolchain/embedding/.pins"
fi
debian_packages cmake make pkgconf || left_out "CMake and pkg-config are left out"
