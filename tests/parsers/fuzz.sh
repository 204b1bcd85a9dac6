#!/usr/bin/env bash
# Fuzzes each of Kraken's parsers in turn, in work/parsers. Arguments go to `kraken cargo`.
set -euo pipefail
cd "$(dirname "$0")/../.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Some parsers read a file, which is many times faster in memory.
TMPDIR=$(mktemp -d -p /dev/shm || mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
status=0
for seed in tests/parsers/seeds/*; do
  PARSER=${seed##*/} "$CARGO_TARGET_DIR/release/kraken" cargo parsers --fuzz-dir tests/parsers --features link \
    -i "$seed" -o "work/parsers/${seed##*/}" --max-len 65536 --time 1m "$@" || status=$?
done
exit "$status"
