TEST_PARTS += frameworks kernel-libraries perfetto

LONG_PARTS += frameworks frameworks-differential frameworks-public inference mishaps
frameworks.tests := binary(frameworks) & not test(/^(differential|inference)::|mishaps/)
frameworks.setup := frameworks-releases
frameworks-differential.tests := binary(frameworks) & test(/^differential::/) & not test(public)
frameworks-differential.setup := frameworks-releases
frameworks-public.tests := binary(frameworks) & test(/^differential::public/)
frameworks-public.setup := frameworks-releases
inference.tests := binary(frameworks) & test(/^inference::/) | test(sglang)
inference.setup := inference
mishaps.tests := binary(frameworks) & test(/mishaps/)

.PHONY: lint-python bench-frameworks bench-inference

lint: lint-python
lint-python: export PATH := $(TOOLCHAIN)/python-lint/bin:$(PATH)
lint-python:
	$(SETUP) lint
	ruff format --check --quiet runtime-shim/python
	cd runtime-shim/python && mypy --cache-dir $(CURDIR)/target/mypy

## Times the frameworks cold, with their own warm caches and with jitcache, on the CPU.
bench-frameworks: build
	$(SETUP) frameworks redis
	PATH="$$PATH:$(TOOLCHAIN)/redis/bin" PYTHONPATH="$(TOOLCHAIN)/redis-client/packages" \
	  $(TOOLCHAIN)/frameworks/bin/python tests/benches/frameworks.py target/release $(ROWS)

## The same for vLLM's compile path, CuTe DSL and TileLang.
bench-inference: build
	$(SETUP) compilers inference
	CUDA_HOME="$$(echo $(TOOLCHAIN)/compilers/lib/*/site-packages/nvidia/cu13)" \
	  $(TOOLCHAIN)/inference/bin/python tests/benches/inference.py target/release $(ROWS)
