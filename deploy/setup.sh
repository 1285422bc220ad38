#!/usr/bin/env bash
# Installs what the build and the tests need into a cache folder outside the checkout.
#
#   deploy/setup.sh PART...    deploy/tools.txt and deploy/setup.d/ have the parts
#   deploy/setup.sh --where    prints the folder, which JITCACHE_TOOLCHAIN overrides
#
# A part that is already installed costs a moment. A part that cannot be installed is reported and
# left out, except under CI, where it is an error.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
toolchain=${JITCACHE_TOOLCHAIN:-${XDG_CACHE_HOME:-$HOME/.cache}/jitcache-toolchain}
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

say() { printf 'setup: %s\n' "$*" >&2; }

left_out() {
  say "$*"
  [ -z "${CI:-}" ] || exit 1
}

# is_current NAME PIN...: whether $toolchain/NAME was completed with exactly these pins.
is_current() { [ -f "$toolchain/$1/.pins" ] && [ "$(cat "$toolchain/$1/.pins")" = "${*:2}" ]; }

# The installers take a folder and its packages. Each fails if this machine lacks what it needs, and
# exits if an installation does.

with_conda() {
  [ -n "$conda" ] || return 1
  MAMBA_ROOT_PREFIX=$toolchain/mamba "$conda" create --quiet --yes --prefix "$1" \
    --override-channels --channel conda-forge "${@:2}" || exit
}

pip_into() { PIP_ROOT_USER_ACTION=ignore "$1/bin/pip" install --quiet --no-compile "${@:2}" || exit; }
with_pip() { python3 -m venv "$1" && pip_into "$@"; }
with_pip-flat() { with_pip "$1" --target "$1/packages" "${@:2}"; }

with_pip-on() {
  "$toolchain/$2/bin/python" -m venv --system-site-packages "$1" && pip_into "$1" "${@:3}"
}

with_conda+pip() {
  local pin of_conda=() of_pip=()
  for pin in "${@:2}"; do
    if [[ $pin = *==* ]]; then of_pip+=("$pin"); else of_conda+=("$pin"); fi
  done
  with_conda "$1" pip "${of_conda[@]}" && pip_into "$1" "${of_pip[@]}"
}

with_cargo() { cargo install --quiet --locked --debug --root "$@" || exit; }

with_npm() {
  PATH=$toolchain/node/bin:$PATH npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$@"
}

# tool INSTALLER NAME PIN...: installs into $toolchain/NAME, unless that is current.
tool() {
  local folder=$toolchain/$2
  if [ "$1" = apt ]; then
    debian_packages "${@:3}"
    return
  fi
  if [[ $2 = *-newest && $* != *=* && -d $folder ]]; then
    find "$folder" -maxdepth 1 -name .pins -mtime +6 -delete
  fi
  is_current "${@:2}" && return
  say "installing ${*:3}"
  rm -rf "$folder"
  "with_$1" "$folder" "${@:3}" >&2 && echo "${*:3}" >"$folder/.pins"
}

# link_cpp_statically NAME: so that what this environment's compiler links needs none of its libraries.
link_cpp_statically() { find "$toolchain/$1" -name 'libstdc++.so' -delete; }

# debian_packages NAME...: system packages. Fails when they are missing and we are not root.
debian_packages() {
  local name missing=()
  for name; do
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$name" 2>/dev/null)" = installed ] ||
      missing+=("$name")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    say "install these system packages: ${missing[*]}"
    return 1
  fi
  say "installing ${missing[*]}"
  apt-get update --quiet=2 >&2 || exit
  DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes --no-install-recommends \
    "${missing[@]}" >/dev/null || exit
}

# install_rows PART
install_rows() {
  local row failed='' is_ours=''
  while read -ra row <&3; do
    if [ "${row[0]:-}" = or ]; then
      if [ -n "$failed" ] && tool "${row[@]:1}"; then failed=; fi
      continue
    fi
    [ -z "$failed" ] || left_out "$failed"
    failed=
    [[ ,${row[0]:-}, = *,"$1",* ]] || continue
    is_ours=1
    tool "${row[@]:1}" || failed="${row[*]:3} left out: it needs ${row[1]}"
  done 3< <(cat "$checkout/deploy/tools.txt" && echo)
  [ -n "$is_ours" ] || [ -f "$checkout/deploy/setup.d/$1.sh" ] || {
    say "there is no part '$1' in deploy/tools.txt or deploy/setup.d/"
    exit 2
  }
}

if [ "${1:-}" = --where ]; then
  echo "$toolchain"
  exit
fi

mkdir -p "$toolchain"
for part; do
  (
    flock 9
    install_rows "$part"
    # shellcheck source=/dev/null
    [ ! -f "$checkout/deploy/setup.d/$part.sh" ] || . "$checkout/deploy/setup.d/$part.sh"
  ) 9>"$toolchain/.$part.lock"
done
