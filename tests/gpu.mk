.PHONY: gpu-kit test-gpu bench-gpu

# PREBUILT names a folder that `make gpu-kit` filled, for a machine that has no cargo.
GPU_KIT = $(abspath $(or $(PREBUILT),target/gpu-kit))
IN_GPU_KIT = JITCACHE_TEST_BIN="$(GPU_KIT)" JITCACHE_TEST_CHECKOUT="$(CURDIR)"

## Leaves the product, the GPU suite and the GPU benchmarks in target/gpu-kit/.
gpu-kit: build
	mkdir -p target/gpu-kit
	$(CARGO) test --workspace --locked --no-run --test gpu --bench gpu-table --message-format json \
	  >target/gpu-kit/built.json
	set -e; for name in gpu gpu_table; do \
	  strip -o target/gpu-kit/$$name "$$(grep -o "[^\"]*/deps/$$name-[0-9a-f]*\"" \
	    target/gpu-kit/built.json | tr -d '"' | tail -n 1)"; \
	done
	rm target/gpu-kit/built.json
	cp $(addprefix target/release/,jitcache jitcached libjitcache.so) target/gpu-kit/
	target/gpu-kit/jitcache write-stub target/gpu-kit

## Tests on an NVIDIA GPU. It needs nvcc, compute-sanitizer, and python3 with CuPy, PyTorch and JAX.
test-gpu: $(if $(PREBUILT),,gpu-kit)
	$(IN_GPU_KIT) "$(GPU_KIT)/gpu" $(TESTS)

## Measures the rows that need an NVIDIA GPU. ROWS="load cupy" picks groups, and leaves the frameworks out.
bench-gpu: $(if $(PREBUILT),,gpu-kit)
	$(IN_GPU_KIT) "$(GPU_KIT)/gpu_table" $(ROWS)
	$(if $(ROWS),,python3 tests/benches/frameworks.py "$(GPU_KIT)" --gpu)
	$(if $(ROWS),,python3 tests/benches/jobs.py "$(GPU_KIT)")
