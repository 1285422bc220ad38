# shellcheck shell=bash disable=SC2154
# The oldest Rust that the project says it builds with.

tool conda oldest-rust "rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$checkout/Cargo.toml").0" ||
  left_out "no micromamba, mamba or conda: the oldest Rust is left out"
