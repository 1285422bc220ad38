# shellcheck shell=bash
# The newest nvcc that is published, what builds with it, a second host compiler, and the caches that it is used with.

renew_weekly nvcc-newest
python_env nvcc-newest nvidia-cuda-nvcc nvidia-cuda-cccl ||
  left_out "no python3 with venv: the newest nvcc is left out"
conda_env commands cmake=4.4.4 ninja=1.13.2 ccache=4.14 sccache=0.11.0 gxx_impl_linux-64=14 ||
  left_out "no micromamba, mamba or conda: CMake, ccache and sccache are left out"
