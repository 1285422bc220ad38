.PHONY: demo demo-sycl

## Runs an OpenCL program cold and warm, and prints the times.
demo: build
	$(SETUP) opencl
	@examples/demo.sh opencl target/release

## The same for a SYCL program with a device_global. Its compiler is a 3.4 GB download.
demo-sycl: build
	$(SETUP) sycl
	@examples/demo.sh sycl target/release
