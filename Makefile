CARGO ?= cargo
SETUP := deploy/setup.sh
TOOLCHAIN := $(shell $(SETUP) --where)
TEST_PARTS := opencl sycl debugger compilers dpnp service level-zero embedding cuda minio

.PHONY: build test test-long oldest-rust lint setup-build

## Leaves jitcache, jitcached and libjitcache.so in target/release/.
build: setup-build
	$(CARGO) build --release --locked

setup-build:
	$(SETUP) build

## The linters, the unit tests and the end-to-end tests.
test: lint
	$(SETUP) $(TEST_PARTS)
	$(CARGO) build --workspace --locked
	$(CARGO) test --workspace --locked --no-fail-fast

## Outside test suites and applications, soak tests and the packages.
test-long: oldest-rust
	$(SETUP) $(TEST_PARTS) applications package
	$(CARGO) build --workspace --locked
	$(CARGO) test --workspace --locked --no-fail-fast --tests -- --ignored

## Checks the code with the rust-version of Cargo.toml.
oldest-rust: setup-build
	$(SETUP) oldest-rust
	[ ! -d "$(TOOLCHAIN)/oldest-rust" ] || PATH="$(TOOLCHAIN)/oldest-rust/bin:$$PATH" \
		cargo check --workspace --all-targets --locked --target-dir target/oldest-rust

lint: export PATH := $(TOOLCHAIN)/lint/bin:$(PATH)
lint: setup-build
	$(SETUP) lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	ruff check .

include $(wildcard deploy/*.mk tests/*.mk)
