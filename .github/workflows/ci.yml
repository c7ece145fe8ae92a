name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  xtask:
    runs-on: ubuntu-24.04
    # The tasks install Debian 12's packages, and eBPF needs a privileged container.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    strategy:
      fail-fast: false
      matrix:
        task: [test, test-kernels, dist]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD" && rustup component add clippy rustfmt
      - run: cargo xtask ${{ matrix.task }}
      - if: matrix.task == 'dist'
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist
