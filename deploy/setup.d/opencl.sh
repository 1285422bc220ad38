# shellcheck shell=bash
# PoCL, a real OpenCL JIT that needs no GPU, with a loader that has layers.

conda_env opencl pocl=7.1 ocl-icd=2.3.4 opencl-headers=2025.06.13 ||
  debian_packages pocl-opencl-icd ocl-icd-opencl-dev ||
  left_out "no PoCL: the demo and the OpenCL tests cannot run"
