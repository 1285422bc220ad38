# shellcheck shell=bash disable=SC2154
# The oldest and the newest releases of PyTorch, Triton and JAX, for the long suite (7 GB).

# shellcheck source=deploy/setup.d/frameworks.sh
. "$checkout/deploy/setup.d/frameworks.sh"
frameworks_env frameworks-oldest "python=3.10 pytorch-cpu=2.8.0" triton==3.4.0 jax==0.6.2
frameworks_env frameworks-newest "python=3.13" torch==2.16.0 triton==3.9.0 jax==0.12.2 \
  transformers==5.27.1 expecttest==0.3.0
