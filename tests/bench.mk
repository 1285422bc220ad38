.PHONY: bench

## Measures jitcache against its peers. It needs a quiet machine. ROWS="hits start" picks groups, and
## leaves the frameworks out.
bench: build
	$(SETUP) opencl sycl dpnp applications cuda minio compilers commands frameworks
	JITCACHE_TEST_BIN=$(CURDIR)/target/release CI=true \
	  $(CARGO) bench --locked --package jitcache-tests --bench table -- $(ROWS)
	$(if $(ROWS),,$(MAKE) bench-frameworks)
