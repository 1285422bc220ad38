# shellcheck shell=bash disable=SC2154
# vLLM, with the kernel libraries that it brings. Its compile path runs without a GPU (11 GB).

# shellcheck source=deploy/setup.d/frameworks.sh
. "$checkout/deploy/setup.d/frameworks.sh"
frameworks_env inference "python=3.12" vllm==0.36.0
