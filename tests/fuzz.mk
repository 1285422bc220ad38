FUZZ := runtime-shim/image/fuzz
FUZZ_SECONDS ?= 120
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard $(FUZZ)/fuzz_targets/*.rs)))

.PHONY: fuzz lint-fuzz

## Fuzzes each parser, starting from the real binaries that the tests of `inspect` make.
fuzz: export PATH := $(TOOLCHAIN)/fuzz/bin:$(PATH)
fuzz: setup-build
	$(SETUP) fuzz compilers sycl
	$(CARGO) test --workspace --locked --test cli inspect::damage
	$(CARGO) clippy --manifest-path $(FUZZ)/Cargo.toml -- -D warnings
	set -e; for target in $(FUZZ_TARGETS); do \
	  mkdir -p $(FUZZ)/corpus/$$target; \
	  $(CARGO) fuzz run --fuzz-dir $(FUZZ) --sanitizer none $$target \
	    $(FUZZ)/corpus/$$target target/debug/workloads -- \
	    -max_total_time=$(FUZZ_SECONDS) -max_len=65536 -timeout=10 -rss_limit_mb=512; \
	done

lint: lint-fuzz
lint-fuzz:
	$(CARGO) fmt --manifest-path $(FUZZ)/Cargo.toml --check
