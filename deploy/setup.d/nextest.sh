# shellcheck shell=bash disable=SC2154
# cargo-nextest, which runs the tests of all crates side by side.

cargo nextest --version >/dev/null 2>&1 || conda_env nextest cargo-nextest=0.9.132 ||
  cargo install --quiet --locked --debug --root "$toolchain/nextest" cargo-nextest@0.9.132 >&2
