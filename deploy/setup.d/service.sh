# shellcheck shell=bash
# What the daemon's tests drive it with. Other users cannot enter the toolchain's folder, so they
# run on the system's PoCL.

debian_packages systemd openssl util-linux mount strace pocl-opencl-icd ocl-icd-opencl-dev ||
  left_out "the tests of systemd, TLS and several users are left out"
python_env service grpcio==1.86.1 prometheus-client==0.23.1 ||
  left_out "no Python with venv: the tests with Python's gRPC and Prometheus clients are left out"
