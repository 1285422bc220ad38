# shellcheck shell=bash disable=SC2154
# Compilers for aarch64, an emulator, and NVIDIA's own NVRTC for that processor.

if conda_env aarch64 rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0 gcc_impl_linux-aarch64=15.2.0 \
  gxx_impl_linux-aarch64=15.2.0 sysroot_linux-aarch64=2.28; then
  link_cpp_statically aarch64
  # Real systems have them beside the C library.
  cp "$toolchain"/aarch64/{lib/gcc/aarch64-*/*/lib{gcc_s.so.1,stdc++.so.6},aarch64-conda-linux-gnu/sysroot/lib64/}
else
  left_out "no micromamba, mamba or conda: aarch64 is left out"
fi
debian_packages qemu-user-static || left_out "nothing can run aarch64 programs"
python_env aarch64-cuda --platform manylinux2014_aarch64 --only-binary :all: \
  --target "$toolchain/aarch64-cuda/packages" nvidia-cuda-nvrtc==13.0.88 ||
  left_out "no python3 with venv: the NVRTC for aarch64 is left out"
