name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    name: ${{ matrix.command }}
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make package]
    runs-on: ubuntu-24.04
    # The tests run as root, install Debian's packages, and mount file systems.
    container:
      image: rust:1-bookworm
      options: --privileged
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # The tests build the earlier releases.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Prepare
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes python3-venv
      - run: ${{ matrix.command }}
      - if: matrix.command == 'make package'
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/
