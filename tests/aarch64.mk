# The product for aarch64, built here and run under an emulator. Its RocksDB has to be compiled.
LONG_PARTS += aarch64
aarch64.tests := test(/^aarch64::/)
aarch64.setup := aarch64

.PHONY: build-aarch64
test-long-aarch64: build-aarch64

AARCH64_BUILT := target/aarch64/aarch64-unknown-linux-gnu/debug
AARCH64_TOOL := $(TOOLCHAIN)/aarch64/bin/aarch64-conda-linux-gnu
build-aarch64: setup-build
	$(SETUP) aarch64
	ROCKSDB_COMPILE=1 RUSTC="$(TOOLCHAIN)/aarch64/bin/rustc" \
	  TARGET_CC="$(AARCH64_TOOL)-gcc" TARGET_CXX="$(AARCH64_TOOL)-g++" TARGET_AR="$(AARCH64_TOOL)-ar" \
	  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER="$(AARCH64_TOOL)-gcc" \
	  BINDGEN_EXTRA_CLANG_ARGS="-isystem $$("$(AARCH64_TOOL)-gcc" -print-file-name=include) -ffreestanding" \
	  $(CARGO) build --locked --target aarch64-unknown-linux-gnu --target-dir target/aarch64 \
	  --config 'profile.dev.package."*".opt-level=0'
	qemu-aarch64-static -L "$(TOOLCHAIN)/aarch64/aarch64-conda-linux-gnu/sysroot" \
	  $(AARCH64_BUILT)/jitcache write-stub $(AARCH64_BUILT)
