.PHONY: header

## Writes jitcache.h from the C API's source.
header:
	$(SETUP) embedding
	cd runtime-shim/shim && $(TOOLCHAIN)/embedding/bin/cbindgen --quiet --config cbindgen.toml \
		--output include/jitcache.h src/embedding/mod.rs

## Lists the shim's hooks for the stub, which must export the same names.
.PHONY: hooks
hooks: setup-build
	$(CARGO) build --workspace --locked --lib
	nm --dynamic --defined-only --format=just-symbols target/debug/libjitcache.so | \
		grep -vE '^(jitcache_|dlsym$$|cl.*Layer)' | LC_ALL=C sort >runtime-shim/preload/hooks.txt
