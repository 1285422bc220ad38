# shellcheck shell=bash
# The linters that do not come with Rust.

conda_env lint shellcheck=0.11.0 ruff=0.15.9 mypy=1.20.0 ||
  left_out "no micromamba, mamba or conda: make lint needs shellcheck, ruff and mypy on PATH"
