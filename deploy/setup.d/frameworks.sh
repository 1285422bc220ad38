# shellcheck shell=bash disable=SC2154

# conda-forge's torch keeps Sleef in a library of its own, which Inductor does not link. Its probes
# of the CPU would all fail. Inductor does link libgomp, so this linker script adds the other.
for sleef in "$toolchain"/frameworks*/lib/libsleef.so; do
  [ ! -e "$sleef" ] || echo 'INPUT(libgomp.so.1 AS_NEEDED(libsleef.so))' >"${sleef%/*}/libgomp.so"
done
