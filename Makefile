CARGO ?= cargo
SETUP := deploy/setup.sh
TOOLCHAIN := $(shell $(SETUP) --where)
TEST_PARTS := opencl sycl debugger compilers dpnp service level-zero embedding cuda minio

.PHONY: build test test-long lint setup-build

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
test-long: setup-build
	$(SETUP) $(TEST_PARTS) applications package
	$(CARGO) build --workspace --locked
	$(CARGO) test --workspace --locked --no-fail-fast --tests -- --ignored

lint: export PATH := $(TOOLCHAIN)/lint/bin:$(PATH)
lint: setup-build
	$(SETUP) lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	ruff check .

include $(wildcard deploy/*.mk tests/*.mk)
