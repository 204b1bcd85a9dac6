#!/usr/bin/env bash
# Measures what confinement costs, in target/bench/confinement. It needs two free cores and jq.
#
#   bench/confinement/run.sh executions|start
#
# docs/benchmarks.md describes each part. TRIALS changes their defaults.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
PATH=${KRAKEN_DIR:-$checkout/target/release}:$PATH

# Reads a number from each line, and prints their median and their range after the title $1.
summarise() { jq -rs --arg title "$1" 'sort | map(. * 1000 | round / 1000) | "\($title): \(.[length / 2 | floor]) (\(.[0]) to \(.[-1]))"'; }

# Runs the target $1 for $2 executions from the seed $3, with the further options, and prints its seconds.
seconds_of() {
  local name=$1 runs=$2 seed=$3 work=work$4 arguments=()
  shift 3
  [[ ! -f $checkout/harnesses/$name/arguments ]] || mapfile -t arguments < "$checkout/harnesses/$name/arguments"
  rm -rf "$work"
  kraken fuzz "out/$name" -i "$checkout/harnesses/$name/seeds" -o "$work" -j 1 --seed "$seed" --runs "$runs" "$@" \
    -- "${arguments[@]}" 2>> fuzz.log || [[ $? == 77 ]]
  kraken status "$work" --json | jq .seconds
}

# With one seed both campaigns run the same inputs, so the ratio of their times is that of their speeds.
executions() {
  local name runs seed
  for name in libpng:1000000 xmlwf:50000; do
    runs=${name#*:} name=${name%:*}
    for seed in $(seq "${TRIALS:-31}"); do
      seconds_of "$name" "$runs" "$seed" --plain > confined &
      seconds_of "$name" "$runs" "$seed" --unconfined > unconfined
      wait $!
      jq -n "$(< unconfined) / $(< confined)"
    done | summarise "$name, confined speed over unconfined"
  done
}

# Prints the milliseconds that `kraken repro` takes for a seed, with the options given.
repro_time() {
  local seeds=("$checkout"/harnesses/libpng/seeds/*) started=$EPOCHREALTIME
  kraken repro "${seeds[0]}" --target out/libpng "$@" > /dev/null 2>&1
  jq -n "($EPOCHREALTIME - $started) * 1000"
}

start() {
  for _ in $(seq "${TRIALS:-101}"); do
    jq -n "$(repro_time) - $(repro_time --unconfined)"
  done | summarise "added milliseconds"
}

[[ $# == 1 && $1 =~ ^(executions|start)$ ]] || { sed -n '2,6s/^# \?//p' "$0" >&2 && exit 2; }
mkdir -p "$checkout/target/bench/confinement"
cd "$checkout/target/bench/confinement"
for name in libpng xmlwf; do CC=kraken-cc CXX=kraken-cxx "$checkout/harnesses/build" "$name" out; done
"$1"
