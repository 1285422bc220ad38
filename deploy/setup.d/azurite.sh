# shellcheck shell=bash
# Azurite, Microsoft's emulator of Azure's blob store, and the Node.js that runs it.

# shellcheck disable=SC2154 # setup.sh sets $toolchain
install_azurite() {
  conda_env node nodejs=22 || return
  is_current azurite "$1" && return
  say "installing $1"
  PATH=$toolchain/node/bin:$PATH npm install --silent --ignore-scripts --no-audit --no-fund \
    --prefix "$toolchain/azurite" "$1" >&2 || exit
  echo "$1" >"$toolchain/azurite/.pins"
}

install_azurite azurite@3.37.0 ||
  left_out "no micromamba, mamba or conda: the cluster tests leave out az://"
