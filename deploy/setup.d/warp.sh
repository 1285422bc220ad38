# shellcheck shell=bash
# NVIDIA Warp, which compiles for a named architecture without a GPU.

python_env warp warp-lang==1.20.1 || left_out "no python3 with venv: Warp is left out"
