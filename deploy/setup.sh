#!/usr/bin/env bash
# Installs what the build and the tests need into a cache folder outside the checkout.
#
#   deploy/setup.sh PART...    each PART is a file in deploy/setup.d/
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

# renew_weekly NAME...: has environments without pinned versions installed again after a week.
renew_weekly() {
  local name
  for name; do find "$toolchain/$name/.pins" -mtime +6 -delete 2>/dev/null || true; done
}

# conda_env NAME PIN...: a conda-forge environment in $toolchain/NAME. Fails when there is no conda.
conda_env() {
  is_current "$@" && return
  [ -n "$conda" ] || return 1
  say "installing ${*:2}"
  rm -rf "${toolchain:?}/$1"
  MAMBA_ROOT_PREFIX=$toolchain/mamba "$conda" create --quiet --yes --prefix "$toolchain/$1" \
    --override-channels --channel conda-forge "${@:2}" >&2 || exit
  echo "${*:2}" >"$toolchain/$1/.pins"
}

# link_cpp_statically NAME: so that what this environment's compiler links needs none of its libraries.
link_cpp_statically() { find "$toolchain/$1" -name 'libstdc++.so' -delete; }

# python_env NAME PIN...: a virtual environment in $toolchain/NAME.
python_env() {
  is_current "$@" && return
  say "installing ${*:2}"
  python3 -m venv --clear "$toolchain/$1" || return
  "$toolchain/$1/bin/pip" install --quiet --no-compile "${@:2}" >&2 || exit
  echo "${*:2}" >"$toolchain/$1/.pins"
}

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

if [ "${1:-}" = --where ]; then
  echo "$toolchain"
  exit
fi

mkdir -p "$toolchain"
for part; do
  if [ ! -f "$checkout/deploy/setup.d/$part.sh" ]; then
    say "there is no part '$part' in deploy/setup.d/"
    exit 2
  fi
  (
    flock 9
    # shellcheck source=/dev/null
    . "$checkout/deploy/setup.d/$part.sh"
  ) 9>"$toolchain/.$part.lock"
done
