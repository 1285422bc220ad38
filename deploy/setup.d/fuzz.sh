# shellcheck shell=bash disable=SC2154
# cargo-fuzz, for `make fuzz`.

if ! is_current fuzz cargo-fuzz@0.13.2; then
  say "installing cargo-fuzz"
  cargo install --quiet --locked --debug --force --root "$toolchain/fuzz" cargo-fuzz@0.13.2 >&2
  echo cargo-fuzz@0.13.2 >"$toolchain/fuzz/.pins"
fi
