# shellcheck shell=bash disable=SC2154
# vLLM, with the kernel libraries that it brings. Its compile path runs without a GPU (11 GB).

# shellcheck source=deploy/setup.d/frameworks.sh
. "$checkout/deploy/setup.d/frameworks.sh"
frameworks_env inference "python=3.12" vllm==0.36.0

# SGLang wants other releases of vLLM's packages, but its compiles run with these.
pins=(sglang==1.0.1 gguf==0.19.0)
if is_current sglang "${pins[@]}"; then
  :
elif "$toolchain/inference/bin/python" -m venv --clear --system-site-packages "$toolchain/sglang"; then
  say "installing ${pins[*]}"
  "$toolchain/sglang/bin/pip" install --quiet --no-compile --no-deps "${pins[@]}" >&2
  echo "${pins[*]}" >"$toolchain/sglang/.pins"
fi
