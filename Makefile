CARGO ?= cargo
SETUP := deploy/setup.sh
TOOLCHAIN := $(shell $(SETUP) --where)
TEST_PARTS := nextest opencl sycl debugger compilers dpnp service level-zero embedding cuda minio released

.PHONY: build test oldest-rust lint setup-build

## Leaves jitcache, jitcached and libjitcache.so in target/release/.
build: setup-build
	$(CARGO) build --release --locked
	target/release/jitcache write-stub target/release

setup-build:
	$(SETUP) build

# $(call nextest,ARGUMENTS) builds the product once, so that no test has to. One test more than there
# are cores fills the time in which others wait. nextest hides what a passing test prints, so skips
# are collected in a file.
define nextest
	$(CARGO) build --workspace --locked
	target/debug/jitcache write-stub target/debug
	: >target/skipped
	PATH="$(TOOLCHAIN)/nextest/bin:$$PATH" JITCACHE_TEST_BIN="$(CURDIR)/target/debug" \
		JITCACHE_TEST_SKIPS="$(CURDIR)/target/skipped" \
		$(CARGO) nextest run --workspace --locked --test-threads $$(($$(nproc) + 1)) $(1)
	@cat target/skipped
endef

## The linters, the unit tests and the end-to-end tests.
test: lint
	$(SETUP) $(TEST_PARTS)
	$(call nextest)
	$(CARGO) test --workspace --locked --doc

## Checks the code with the rust-version of Cargo.toml.
oldest-rust: setup-build
	$(SETUP) oldest-rust
	[ ! -d "$(TOOLCHAIN)/oldest-rust" ] || PATH="$(TOOLCHAIN)/oldest-rust/bin:$$PATH" \
		cargo check --workspace --all-targets --locked --target-dir target/oldest-rust

lint: export PATH := $(TOOLCHAIN)/lint/bin:$(TOOLCHAIN)/python-lint/bin:$(PATH)
lint: setup-build
	$(SETUP) lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	ruff check .
	[ ! -d "$(TOOLCHAIN)/lint" ] || actionlint

include $(wildcard deploy/*.mk tests/*.mk)

# The long suite. A part is `LONG_PARTS += NAME`, with nextest's filter in NAME.tests and further
# set-up parts in NAME.setup. Or it is a rule test-long-NAME of its own, which test-long depends on.
# The part `rest` has the long tests that no filter takes.
rest.tests := not (none() $(foreach part,$(LONG_PARTS),$(if $($(part).tests),| ($($(part).tests)))))

## Every part of the long suite. `make test-long-NAME` runs one.
.PHONY: test-long
test-long: oldest-rust $(addprefix test-long-,$(LONG_PARTS) rest)

test-long-%: setup-build
	$(if $($*.tests),,$(error the long suite has no part '$*', only: $(LONG_PARTS) rest))
	$(SETUP) $(TEST_PARTS) $($*.setup)
	$(call nextest,--run-ignored only --success-output final --filterset '$($*.tests)')
