# shellcheck shell=bash
# NVRTC and nvJitLink of CUDA 12 and 13, which compile without a GPU, and the headers that they need.

python_env cuda nvidia-cuda-nvrtc==13.0.88 nvidia-nvjitlink==13.0.88 nvidia-cuda-runtime==13.0.96 \
  nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-nvjitlink-cu12==12.9.86 ||
  left_out "no python3 with venv: NVRTC and nvJitLink are left out"

# Without a version, pip takes the newest that is published.
renew_weekly cuda-newest
python_env cuda-newest nvidia-cuda-nvrtc || left_out "no python3 with venv: the newest NVRTC is left out"
