# shellcheck shell=bash
# The DPC++ compiler and runtime, and Intel's OpenCL CPU runtime (3.4 GB).

conda_env sycl dpcpp_linux-64=2025.3.2 intel-opencl-rt=2025.3.2 level-zero=1.29.0 ||
  left_out "no micromamba, mamba or conda: SYCL and Intel's OpenCL runtime are left out"
