# shellcheck shell=bash
# The oldest supported and the newest published compilers, where the other parts have neither.

renew_weekly intel-newest pocl-newest
python_env cuda-oldest nvidia-cuda-nvrtc-cu12==12.0.76 ||
  left_out "no python3 with venv: the oldest NVRTC is left out"
python_env intel-newest intel-opencl-rt intel-cmplr-lib-rt ||
  left_out "no python3 with venv: Intel's newest runtime is left out"
conda_env pocl-newest pocl ocl-icd opencl-headers ||
  left_out "no micromamba, mamba or conda: the newest PoCL is left out"
