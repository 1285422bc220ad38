# shellcheck shell=bash disable=SC2154
# A peer of the benchmarks, and the client that torch needs for it.

conda_env redis redis-server=8.6.2 || left_out "no micromamba, mamba or conda: Redis is left out"
python_env redis-client --target "$toolchain/redis-client/packages" redis==7.1.0 ||
  left_out "no python3 with venv: torch's caches in Redis are left out"
