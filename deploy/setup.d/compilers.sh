# shellcheck shell=bash
# Offline compilers that make real device binaries for the tests of the parsers: nvcc and ocloc.

python_env compilers nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 \
  nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 ||
  left_out "no python3 with venv: nvcc is left out"
debian_packages intel-opencl-icd g++ || left_out "ocloc is left out"
