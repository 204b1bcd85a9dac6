#!/usr/bin/env bash
# Measures `kraken init` on the projects of projects.tsv. docs/benchmarks.md has the method.
#   run.sh start|branches|bugs [NAME...]    TIME has the seconds of a campaign. Finished rows are kept.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=bench/compare/commands/debian.sh
source "$root/bench/compare/commands/debian.sh"
part=${1:?name a part: start, branches or bugs}
PATH=${KRAKEN_DIR:-${CARGO_TARGET_DIR:-$root/target}/release}:$PATH
llvm=$(dirname "$(realpath "$(kraken-cc -print-prog-name=clang)")")
# git ignores all of target/, and `kraken init` takes nothing that git ignores.
dir=${XDG_CACHE_HOME:-$HOME/.cache}/kraken-bench-init
unset CARGO_TARGET_DIR
# Today's compiler refuses the old crates for lints that it does not apply to a dependency.
export RUSTFLAGS=--cap-lints=allow

# fetch NAME REGISTRY VERSION FOLDER [KEPT]: unpacks a release without its harnesses, but for the file KEPT.
fetch() {
  rm -rf "$4"
  if [[ $2 == debian ]]; then
    unpack "$1" "$3" "$4"
  else
    (cd "$dir" && cargo info --quiet "$1@$3" >/dev/null)
    cp -R "$(compgen -G "${CARGO_HOME:-$HOME/.cargo}/registry/src/*/$1-$3" | head -1)" "$4"
    rm -rf "$4/fuzz"
  fi
  { grep -rlZ --include='*.c' --include='*.cc' --include='*.cpp' LLVMFuzzerTestOneInput "$4" || true; } |
    { grep -zvxF "$4/${5-}" || true; } | xargs -0 rm -f
}

# seconds LOG COMMAND...: prints the command's time, or that it has failed.
seconds() {
  local started=$SECONDS
  if "${@:2}" >"$1" 2>&1; then echo $((SECONDS - started)); else echo failed; fi
}

campaign() { kraken fuzz -j 1 --time "${TIME}s" "$@" || (($? == 77)); }

# The three commands, with no edit.
start() {
  fetch "$1" "$2" "$3" "$dir/$1"
  cd "$dir/$1"
  local init build counts='no campaign | |'
  init=$(seconds "../$1.init" kraken init)
  build=$(seconds "../$1.build" kraken build)
  if campaign >"../$1.log" 2>&1; then
    counts=$(kraken status --json | jq -r '"\(.targets | length) | \(.edges) | \(.findings)"')
  fi
  echo "| $1 | $init | $build | $counts |"
}

# with_clang OUT FLAGS: runs the script as OSS-Fuzz would, for libFuzzer.
with_clang() {
  mkdir -p "$1" "$1.work"
  CC=$llvm/clang CXX=$llvm/clang++ CFLAGS=$2 CXXFLAGS=$2 LIB_FUZZING_ENGINE=-fsanitize=fuzzer OUT=$1 WORK=$1.work \
    bash -eu fuzz/build.sh >"$1.log" 2>&1
}

# judge PROGRAM CORPUS...: prints the library's branches that the pairs of a program and a corpus take together.
judge() {
  local profiles objects=()
  profiles=$(mktemp -d)
  while (($#)); do
    LLVM_PROFILE_FILE=$profiles/%p.profraw "$1" -runs=0 -rss_limit_mb=0 -artifact_prefix="$profiles/" "$2" &>/dev/null
    objects+=(-object "$1")
    shift 2
  done
  "$llvm/llvm-profdata" merge "$profiles"/*.profraw -o "$profiles/all"
  "$llvm/llvm-cov" export "${objects[@]}" -instr-profile "$profiles/all" -summary-only -ignore-filename-regex=fuzz |
    jq '.data[0].totals.branches.covered'
  rm -rf "$profiles"
}

# The generated harnesses of `start` under Kraken, beside the library's own under libFuzzer, without and with found seeds.
branches() {
  [[ $5 != - ]] || return 0
  local own=$dir/$1-own name pairs=() counting='-O0 -fprofile-instr-generate -fcoverage-mapping'
  name=$(basename "${5%.*}")
  fetch "$1" "$2" "$3" "$own" "$5"
  cd "$own"
  CFLAGS=${6-} kraken init >"$own.init" 2>&1
  with_clang "$own/libfuzzer" "-O1 -fsanitize=address,fuzzer-no-link ${6-}"
  with_clang "$own/judge" "$counting ${6-}"
  (cd "$dir/$1" && rm -rf judge* long && with_clang "$PWD/judge" "$counting")
  mkdir empty
  cp -R "fuzz/seeds/$name" seeded
  (cd "$dir/$1" && campaign -o long --only 'fuzz_*' >"../$1.long" 2>&1)
  for corpus in empty seeded; do
    "libfuzzer/$name" "$corpus" -max_total_time="$TIME" -timeout=1 -fork=1 -ignore_crashes=1 >"$corpus.log" 2>&1 || true
  done
  for target in "$dir/$1"/long/targets/*; do pairs+=("$dir/$1/judge/${target##*/}" "$target/corpus"); done
  echo "| $1 | $(judge "judge/$name" empty) | $(judge "judge/$name" seeded) | $(judge "${pairs[@]}") |"
}

# places: counts the lines at which the reports on standard input have panicked, but for a harness's own.
places() { { grep -aoP ' panicked at \K\S+:\d+(?=:\d+)' || true; } | { grep -v 'targets/' || true; } | sort -u | wc -l; }

# An old crate of `start` under Kraken, beside the harness of the `bugs` suite under cargo-fuzz with no seeds.
bugs() {
  local suite=$root/bench/compare/crates/old peer=$dir/$1-peer
  grep -qx "name = \"$1\"" "$suite/Cargo.toml" || return 0
  cd "$dir/$1"
  rm -rf long "$peer"
  campaign -o long >"../$1.long" 2>&1
  mkdir -p "$peer/corpus"
  (cd "$root" && cargo fuzz build --sanitizer none --fuzz-dir "$suite" --target-dir "$dir/peers" "$1") >"$peer/build.log" 2>&1
  cd "$peer"
  local program=("$dir"/peers/*/release/"$1")
  "${program[0]}" corpus -max_total_time="$TIME" -timeout=1 -fork=1 -ignore_crashes=1 >log 2>&1 || true
  echo "| $1 | $(for crash in crash-*; do "${program[0]}" "$crash" 2>&1 || true; done | places)" \
    "| $(find "$dir/$1/long" -name report.txt -exec cat {} + | places) |"
}

case $part in
  start) TIME=${TIME:-20} && echo '| project | init | build | targets | edges | findings |' ;;
  branches) TIME=${TIME:-300} && echo '| library | own harness | with found seeds | generated harnesses |' ;;
  bugs) TIME=${TIME:-120} && echo '| crate | own harness | generated harnesses |' ;;
  *) echo "there is no part called $part" >&2 && exit 2 ;;
esac
mkdir -p "$dir/rows"
while read -ra project <&3; do
  [[ ${project[0]} != '#' && ($# == 1 || " ${*:2} " == *" ${project[0]} "*) ]] || continue
  row=$dir/rows/$part-$TIME-${project[0]}
  if [[ ! $row -nt $(command -v kraken) ]]; then
    ("$part" "${project[@]}" >"$row.part")
    mv "$row.part" "$row"
  fi
  cat "$row"
done 3<"$root/bench/init/projects.tsv"
