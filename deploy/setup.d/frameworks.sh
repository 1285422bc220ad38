# shellcheck shell=bash disable=SC2154
# PyTorch, Triton and JAX, which all compile without a GPU.

# frameworks_env NAME CONDA_PINS PIN...: conda-forge's Python, with PyPI's packages on top.
frameworks_env() {
  local conda_pins
  read -ra conda_pins <<<"$2"
  is_current "$@" && return
  if ! conda_env "$1" pip "${conda_pins[@]}"; then
    left_out "no micromamba, mamba or conda: the Python frameworks are left out"
    return
  fi
  say "installing ${*:3}"
  PIP_ROOT_USER_ACTION=ignore "$toolchain/$1/bin/pip" install --quiet --no-compile "${@:3}" >&2
  echo "${*:2}" >"$toolchain/$1/.pins"
}

debian_packages g++ util-linux mount || left_out "torch.compile needs g++"
frameworks_env frameworks "python=3.12 pytorch-cpu=2.13.0" triton==3.6.0 jax==0.11.2
conda_env python2 python=2.7.15 || left_out "no micromamba, mamba or conda: Python 2 is left out"
conda_env python39 python=3.9.23 || left_out "no micromamba, mamba or conda: Python 3.9 is left out"

# conda-forge's torch keeps Sleef in a library of its own, which Inductor does not link. Its probes
# of the CPU would all fail. Inductor does link libgomp, so this linker script adds the other.
if [ -e "$toolchain/frameworks/lib/libsleef.so" ]; then
  echo 'INPUT(libgomp.so.1 AS_NEEDED(libsleef.so))' >"$toolchain/frameworks/lib/libgomp.so"
fi
