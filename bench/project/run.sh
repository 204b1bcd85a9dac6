#!/usr/bin/env bash
# Measures campaigns on several targets or builds, in target/bench/project. It needs two free cores and jq.
#
#   bench/project/run.sh many|sanitizers|shares|bugs
#
# docs/benchmarks.md describes each part. TIME, in seconds, TRIALS and LIBRARIES change their defaults.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
checkout=$(realpath "$here/../..")
bench=$checkout/target/bench
PATH=${KRAKEN_DIR:-$checkout/target/release}:$PATH
export ASAN_OPTIONS=detect_leaks=0

# Runs a campaign, for which a finding is no error.
fuzz() { kraken fuzz --plain "$@" 2>> fuzz.log || [[ $? == 77 ]]; }

# Prints the seconds from the moment $1 to the moment $2, or to the present.
since() { jq -n "${2:-$EPOCHREALTIME} - $1 | . * 100 | round / 100"; }

# Builds the bundled library $1 into the folder $2, with the flags $3.
build() {
  CC=kraken-cc CXX=kraken-cxx CFLAGS="-O2 -gline-tables-only -fsanitize=fuzzer-no-link $3" "$checkout/harnesses/build" "$1" "$2"
}

# Puts the sample files and the dictionary of the library $1 into samples/$1.
fetch_samples() {
  [[ -d samples/$1 ]] || { mkdir -p "samples/$1" && "$checkout/bench/compare/samples.sh" "$1" "$PWD/samples/$1"; }
}

# Prints the proportional memory of the process $1 and all below it, in KiB.
memory_of() {
  local child total
  total=$(awk '/^Pss:/ { print $2 }' "/proc/$1/smaps_rollup" 2> /dev/null || true)
  for child in $(pgrep -P "$1"); do total=$((${total:-0} + $(memory_of "$child"))); done
  echo "${total:-0}"
}

many() {
  mkdir -p out
  kraken-cc -g -O1 -fsanitize=fuzzer,address "$checkout/bench/compare/programs/planted.c" -o out/t0
  for nth in $(seq 199); do ln -f out/t0 "out/t$nth"; done
  local started=$EPOCHREALTIME coordinator most=0 now count=0 under_way=
  kraken fuzz out -o work -j 2 --plain --time 10m 2> fuzz.log &
  coordinator=$!
  while ((count < 200)) && kill -0 "$coordinator"; do
    if [[ $under_way ]]; then sleep 5; else sleep 0.2; fi
    count=$(kraken status work --json 2> /dev/null | jq '[.targets[] | select(.executions > 0)] | length' || echo 0)
    ((count == 0)) || : "${under_way:=$(since "$started")}"
    now=$(memory_of "$coordinator")
    most=$((now > most ? now : most))
  done
  echo "under way after $under_way s; $count had run after $(since "$started") s; at most $((most / 1024)) MiB"
  kill -INT "$coordinator"
  wait "$coordinator"
  kraken status work --json | jq -r '"workers had \(.worker_seconds / .seconds * 50 | round)% of the two cores"'
}

# Prints each bug in the work folder $2 with the label $1, and $4 times the seconds from $3 until it was first saved.
bug_times() {
  local file
  find "$2" -name original | while read -r file; do
    jq -r --arg arm "$1" --argjson seconds "$(since "$3" "$(stat -c %.3Y "$file")")" \
      "[\$arm, .frames[0].function, (\$seconds * $4 * 100 | round / 100)] | @tsv" "${file%/*}/finding.json"
  done | sort -k2,2 -k3,3n | awk '!seen[$2]++'
}

sanitizers() {
  local time=${TIME:-30} name trial started
  for name in address undefined memory; do
    kraken-cc -g -O1 "-fsanitize=fuzzer,$name" "$here/sanitizers.c" -o "$name"
  done
  for trial in $(seq "${TRIALS:-5}"); do
    (
      started=$EPOCHREALTIME
      fuzz ./address --also ./undefined --also ./memory -o "work/one-$trial" -j 1 --time "${time}s"
      bug_times together "work/one-$trial" "$started" 1 >> times.tsv
    ) &
    for name in address undefined memory; do
      started=$EPOCHREALTIME
      fuzz "./$name" -o "work/$name-$trial" -j 1 --time "$((time * 1000 / 3))ms"
      bug_times separate "work/$name-$trial" "$started" 3 >> times.tsv
    done
    wait $!
  done
  # A trial that has missed a bug counts as the slowest.
  jq -Rrn --argjson trials "${TRIALS:-5}" '[inputs | split("\t")] | group_by(.[1], .[0])[]
    | "\(.[0][1]) \(.[0][0]): in \(length) trials, median \(map(.[2] | tonumber) | sort | .[$trials / 2 | floor]) s"' times.tsv
}

# Prints the edges that fuzzing has added in the work folder $1, without those of its seeds.
added_edges() { kraken status "$1" --json | jq -r '.targets[] | "\(.name) \([.strategies[].edges] | add // 0) \(.worker_seconds | round)"'; }

# The first half of the libraries starts from the corpora of `./x bench --suite saturated`.
shares() {
  local time=${TIME:-240} libraries name nth=0
  read -ra libraries <<< "${LIBRARIES:-libpng expat lua freetype}"
  mkdir -p seeds
  for name in "${libraries[@]}"; do
    build "$name" out -fsanitize=address
    fetch_samples "$name"
    [[ ! -f samples/$name/dict ]] || cp "samples/$name/dict" "out/$name.dict"
    if ((nth++ < ${#libraries[@]} / 2)); then seeds=$bench/saturated/$name; else seeds=$PWD/samples/$name/seeds; fi
    ln -sfn "$(realpath -e "$seeds")" "seeds/$name"
  done
  fuzz out -i seeds -o work/project -j 2 --time "${time}s"
  for name in "${libraries[@]}"; do
    fuzz "out/$name" -i "seeds/$name" -o "work/$name" -j 1 --time "$((2 * time / ${#libraries[@]}))s" &
    while (($(jobs -r | wc -l) >= 2)); do wait -n; done
  done
  wait
  echo "library, new edges and seconds: as a project, and with equal shares"
  join <(added_edges work/project | sort) <(for name in "${libraries[@]}"; do added_edges "work/$name"; done | sort) |
    awk '{ print; project += $2; equal += $4 } END { printf "%d against %d: %.2f\n", project, equal, project / equal }'
}

bugs() {
  local name options
  export MORE_SOURCES=$checkout/bench/compare/releases/old
  for name in ${LIBRARIES:-freetype expat lua sqlite}; do
    build "$name" plain -DSQLITE_DEBUG &
    build "$name" address "-DSQLITE_DEBUG -fsanitize=address"
    wait $!
    fetch_samples "$name"
    options=(-i "samples/$name/seeds" -j 1 --time "${TIME:-120}s")
    [[ ! -f samples/$name/dict ]] || options+=(--dict "samples/$name/dict")
    fuzz "address/$name" -o "work/$name-alone" "${options[@]}" &
    fuzz "plain/$name" --also "address/$name" -o "work/$name-also" "${options[@]}"
    wait $!
    for arm in alone also; do
      kraken findings "work/$name-$arm" --json | jq -r --arg arm "$name $arm" '"\($arm): \(map(.id) | join(" "))"'
    done
  done
}

[[ $# == 1 && $1 =~ ^(many|sanitizers|shares|bugs)$ ]] || { sed -n '2,6s/^# \?//p' "$0" >&2 && exit 2; }
mkdir -p "$bench/project/$1"
cd "$bench/project/$1"
rm -rf work times.tsv fuzz.log
"$1"
