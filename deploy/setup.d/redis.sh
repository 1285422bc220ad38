# shellcheck shell=bash
# The peer of the benchmarks' hits.

conda_env redis redis-server=8.6.2 || left_out "no micromamba, mamba or conda: Redis is left out"
