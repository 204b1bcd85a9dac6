#!/usr/bin/env bash
# Lints and builds the examples, and runs each until it finds its planted bug.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath "${CARGO_TARGET_DIR:-target}") examples=$PWD/examples
export PATH=$target/release:$PATH CARGO_TARGET_DIR=$target/examples
built=$CARGO_TARGET_DIR/debug
CC=$(kraken-cc -print-prog-name=clang) && export CC

cd "$examples"
cargo fmt --check
# Clippy lints them as it builds them: `cargo clippy` would go through all that they depend on once more.
build() { RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings cargo build --locked "$@"; }
# The engines want other features of libafl_targets than the rest, and those do not go together.
build --workspace --exclude example-campaign --exclude example-stock
build --package example-campaign --package example-stock

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# LibAFL ends its process at a crash, and saves the input.
for planted in scheduler:ants 'stages:!kraken!'; do
  timeout 300 "$built/example-${planted%:*}" > output 2>&1 || true
  grep --quiet --recursive "^${planted#*:}" crashes || { cat output && exit 1; }
  rm -r crashes
  echo "${planted%:*}: found ${planted#*:}"
done

timeout 300 "$built/example-grammar" > output
grep --max-count 1 '^SIGABRT: (' output

kraken-cc -g -O1 -fsanitize=fuzzer --kraken-engine="$built/libexample_campaign.a" "$examples/campaign/harness.c" -o target
kraken fuzz ./target -j 2 --stop-on-finding --time 5m 2> output || true
grep '^new finding: sigabrt' output || { cat output && exit 1; }
# What the added feedback kept is in the corpus.
(($(find kraken-work/corpus -type f | wc -l) >= 12))

# Kraken's own stages are turned off in this build, so each step towards the bug is made by a stock mutator.
kraken-cc -g -O1 -fsanitize=fuzzer -DONLY_ADDED_MUTATORS --kraken-engine="$built/libexample_stock.a" \
  "$examples/stock/harness.c" -o maze
printf 'a seed' > seed
kraken fuzz ./maze -o maze-work -i seed --dict "$examples/stock/moves.dict" -j 2 --stop-on-finding --time 5m 2> output || true
grep '^new finding: sigabrt' output || { cat output && exit 1; }
