TEST_PARTS += frameworks

LONG_PARTS += frameworks
frameworks.tests := binary(frameworks)
frameworks.setup := frameworks-releases

.PHONY: lint-python bench-frameworks

lint: lint-python
lint-python: export PATH := $(TOOLCHAIN)/mypy/bin:$(TOOLCHAIN)/lint/bin:$(PATH)
lint-python:
	$(SETUP) lint
	ruff format --check --quiet runtime-shim/python
	cd runtime-shim/python && mypy --cache-dir $(CURDIR)/target/mypy

## Times the frameworks cold, with their own warm caches and with jitcache, on the CPU.
bench-frameworks: build
	$(SETUP) frameworks redis
	PATH="$$PATH:$(TOOLCHAIN)/redis/bin" PYTHONPATH="$(TOOLCHAIN)/redis-client/packages" \
	  $(TOOLCHAIN)/frameworks/bin/python tests/benches/frameworks.py target/release $(ROWS)
