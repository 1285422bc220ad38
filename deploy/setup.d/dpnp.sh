# shellcheck shell=bash
# A real SYCL application, on the newest DPC++ runtime and Intel CPU runtime.

python_env dpnp dpnp==0.20.0 intel-sycl-rt==2026.2.1 intel-opencl-rt==2026.2.1 ||
  left_out "no Python with venv: dpnp is left out"
