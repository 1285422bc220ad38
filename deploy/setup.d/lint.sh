# shellcheck shell=bash
# The linters that do not come with Rust.

conda_env lint shellcheck=0.11.0 ruff=0.15.9 ||
  { debian_packages shellcheck && python_env lint ruff==0.15.9; } ||
  left_out "make lint needs shellcheck and ruff on PATH"
python_env mypy mypy==2.5.0 || left_out "no Python with venv: make lint needs mypy on PATH"
conda_env actionlint actionlint=1.7.12 || left_out "no micromamba, mamba or conda: actionlint is left out"
