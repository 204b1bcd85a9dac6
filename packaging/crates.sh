#!/usr/bin/env bash
# Packs the library and what it depends on as they would be published, and builds them with the oldest Rust that
# they claim to work with.
set -euo pipefail
cd "$(dirname "$0")/.."

oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
if [[ $(rustc --version) != "rustc $oldest."* ]]; then
  rustup toolchain install --profile minimal "$oldest"
  export RUSTUP_TOOLCHAIN=$oldest
fi
cargo package --locked --allow-dirty --package kraken-policy --package kraken-os --package libafl_kraken --package kraken-targets \
  --package kraken-annotations
