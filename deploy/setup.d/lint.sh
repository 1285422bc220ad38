# shellcheck shell=bash
# The linters that do not come with Rust.

conda_env lint shellcheck=0.11.0 ruff=0.15.9 ||
  left_out "no micromamba, mamba or conda: make lint needs shellcheck and ruff on PATH"
