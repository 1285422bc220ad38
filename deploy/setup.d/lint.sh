# shellcheck shell=bash
# The linters that do not come with Rust.

conda_env lint shellcheck=0.11.0 ruff=0.15.9 ||
  { debian_packages shellcheck && python_env lint ruff==0.15.9; } ||
  left_out "make lint needs shellcheck and ruff on PATH"
