.PHONY: header

## Writes jitcache.h from the C API's source.
header:
	$(SETUP) embedding
	cd runtime-shim/shim && $(TOOLCHAIN)/embedding/bin/cbindgen --quiet --config cbindgen.toml \
		--output include/jitcache.h src/embedding/mod.rs
