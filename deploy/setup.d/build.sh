# shellcheck shell=bash disable=SC2154
# A prebuilt RocksDB, and the libclang that its bindings need. The choice is left in
# .cargo/config.toml, so that a plain `cargo build` afterwards makes the same one.

if [ "$(uname -m)" = x86_64 ] && tool conda build rocksdb=11.8.1 libclang=21.1.8 libstdcxx-devel_linux-64=15.2.0; then
  # This RocksDB needs a newer libstdc++ than many systems have. The linker is shown a folder with
  # only the two static libraries, so jitcached needs nothing from the toolchain when it runs.
  static=$toolchain/build/static
  mkdir -p "$static" "$checkout/.cargo"
  for library in "$toolchain"/build/lib/librocksdb.a "$toolchain"/build/lib/gcc/*/*/libstdc++.a; do
    [ -e "$static/${library##*/}" ] || ln -s "$library" "$static/"
  done
  cat >"$checkout/.cargo/config.toml" <<TOML
# Written by deploy/setup.sh.
[env]
ROCKSDB_LIB_DIR = '''$static'''
# This puts it before the compression libraries that it needs, as GNU ld requires.
ROCKSDB_STATIC = '1'
LIBCLANG_PATH = '''$toolchain/build/lib'''
BINDGEN_EXTRA_CLANG_ARGS = '''-isystem $(cc -print-file-name=include)'''
TOML
else
  say "no conda, or no x86-64: cargo compiles its bundled RocksDB, 20 to 55 minutes on two cores"
  debian_packages libclang-dev g++ || say "the build needs libclang and a C++ compiler"
fi
