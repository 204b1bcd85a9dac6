#!/usr/bin/env bash
# Measures the fuzzing of a change, in target/bench/change. It needs two free cores, jq, llvm-cov, and the corpora of
# `./x bench --suite saturated`. A part goes on where it was stopped; delete the folder to measure again.
#
#   bench/change/run.sh regressions|harmless|lines|estimate
#
# docs/benchmarks.md describes each part. TIME, in seconds, and TRIALS change their defaults.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
checkout=$(realpath "$here/../..")
saturated=$checkout/target/bench/saturated
PATH=${KRAKEN_DIR:-$checkout/target/release}:$PATH
llvm=$(dirname "$(kraken-cc -print-prog-name=clang)")
libraries=(libpng lua expat)
# A patch's paths are then from the folder in which a campaign starts.
export GIT_CEILING_DIRECTORIES=$checkout/target

# Runs a campaign, for which a finding is no error.
fuzz() { kraken fuzz --plain -j 1 --timeout 2s "$@" || [[ $? == 77 ]]; }

# Waits until a core is free.
await_core() { while (($(jobs -r | wc -l) >= 2)); do wait -n; done; }

planted() { grep -v '^#' "$here/regressions.tsv"; }

# Prints the path of the file $3 of the library $2, among the crates in the folder $1.
source_file() { find -L "$1/$2"-* -name "$3" -not -path '*/lua-5.[!4]*' -print -quit; }

# Sets the variables of a build for $1, which is kraken, libfuzzer or coverage.
choose_compiler() {
  export CC=$llvm/clang CXX=$llvm/clang++ LIB_FUZZING_ENGINE=-fsanitize=fuzzer
  export CFLAGS="-O2 -gline-tables-only -fsanitize=fuzzer-no-link,address"
  [[ $1 != kraken ]] || CC=kraken-cc CXX=kraken-cxx
  [[ $1 != coverage ]] || CFLAGS="-O0 -fprofile-instr-generate -fcoverage-mapping"
  export CXXFLAGS=$CFLAGS
}

# Builds the library $2 for $1 as base/$1/$2.
build_base() (
  choose_compiler "$1"
  "$checkout/harnesses/build" "$2" "base/$1"
)

# Builds the library $2 for $1 in the folder $3, with the lines $6 added to the file $4 after line $5.
build_changed() (
  local work=$PWD/$3/$1/.build file crate
  [[ ! -x $3/$1/$2 ]] || return 0
  build_base "$1" "$2"
  rm -rf "$work" && mkdir -p "$3/$1" && cp -a "base/$1/.build/$2" "$work"
  file=$(source_file "$work/src" "$2" "$4")
  crate=${file#"$work/src/"} crate=$work/src/${crate%%/*}
  cp -RLp "$crate" "$crate.copy" && rm "$crate" && mv "$crate.copy" "$crate"
  cp "$file" "$work/unchanged"
  sed -i "$5r /dev/stdin" "$file" <<< "$6"
  diff -U0 --label "$4" --label "${file#"$PWD/$3/"}" "$work/unchanged" "$file" > "$3/$1.patch" || true
  choose_compiler "$1"
  export SRC=$work/src WORK=$work OUT=$PWD/$3/$1
  cd "$checkout/harnesses/$2" && bash -eu build.sh
)

# In the present folder, runs the arm $1 on the library $2 for trial $3, and saves the seconds until function $4 has failed.
time_to_bug() {
  local work=$1-$3 time=${TIME:-45} started=$EPOCHREALTIME options=() found
  rm -rf "$work"
  if [[ $1 == libfuzzer ]]; then
    mkdir -p "$work/corpus"
    # libFuzzer would stop at once, at an old leak of this Expat's.
    [[ $2 != expat ]] || local -x ASAN_OPTIONS=detect_leaks=0
    "libfuzzer/$2" "$work/corpus" "$saturated/$2" -max_total_time="$time" -timeout=2 -artifact_prefix="$work/" &> "$work.log" || true
    found=$(if grep -q "#[0-9].* $4 " "$work.log"; then find "$work" -maxdepth 1 -type f; fi)
  else
    [[ $1 != diff ]] || options=(--diff kraken.patch)
    fuzz "kraken/$2" -o "$work" -i "$saturated/$2" --time "${time}s" --stop-on-finding --base "../base/kraken/$2" "${options[@]}" 2> "$work.log"
    found=$(kraken findings "$work" --json |
      jq -r --arg name "$4" 'map(select(any(.frames[]; .function == $name)))[0].input // empty | sub("input$"; "original")')
  fi
  if [[ $found ]]; then
    cp "$found" failing-input
    jq -n "$(stat -c %.3Y "$found") - $started | . * 10 | round / 10"
  else
    echo null
  fi > "$work.seconds"
}

regressions() {
  local library name file line function code arm trial
  while IFS=$'\t' read -r library name file line function code; do
    build_changed kraken "$library" "$name" "$file" "$line" "$code" &
    build_changed libfuzzer "$library" "$name" "$file" "$line" "$code"
    wait $!
  done < <(planted)
  for trial in $(seq "${TRIALS:-1}"); do
    while IFS=$'\t' read -r library name file line function code; do
      for arm in diff plain libfuzzer; do
        [[ -s $name/$arm-$trial.seconds ]] || (cd "$name" && time_to_bug "$arm" "$library" "$trial" "$function") &
        await_core
      done
    done < <(planted)
  done
  wait
  echo "the median seconds to each bug: with --diff, without, and for libFuzzer"
  for name in $(planted | cut -f2); do
    for arm in diff plain libfuzzer; do jq -s 'sort_by(. // infinite)[length / 2 | floor]' "$name/$arm"-*.seconds; done | xargs echo "$name"
  done
}

# Each bug that `regressions` has found is the old one, and a harmless line is added just above it.
harmless() {
  local library name file line function code status
  while IFS=$'\t' read -r library name file line function code; do
    [[ -f $name/failing-input ]] || continue
    build_changed kraken "$library" "$name/harmless" "$file" "$line" "{ static volatile int calls; calls++; }"$'\n'"$code"
    rm -rf "$name/harmless/work"
    status=0
    kraken fuzz "$name/harmless/kraken/$library" -o "$name/harmless/work" -i "$name/failing-input" -j 1 --time 5s \
      --base "$name/kraken/$library" 2> "$name/harmless/log" || status=$?
    echo "$name: status $status, and $(kraken findings "$name/harmless/work" --json | jq 'map(select(.old)) | length') old findings"
  done < <(planted)
}

# Every line of each file in regressions.tsv counts as changed.
lines() {
  local library file
  for library in "${libraries[@]}"; do
    build_base kraken "$library"
    build_base coverage "$library"
    mkdir -p "lines/$library"
    [[ -f lines/$library/format ]] || fuzz "base/kraken/$library" -o "lines/$library" --runs 1 2> lines/log
    cp -ru "$saturated/$library/." "lines/$library/corpus"
    LLVM_PROFILE_FILE=lines/raw "base/coverage/$library" "lines/$library/corpus" -runs=0 2> lines/log
    "$llvm/llvm-profdata" merge lines/raw -o lines/merged
    "$llvm/llvm-cov" export -format=lcov -instr-profile lines/merged "base/coverage/$library" |
      awk -F '[:,]' '/^SF:/ { sub(".*/", ""); file = $0 } /^DA:/ { print file ":" $2, ($3 > 0 ? "reached" : "unreached") }' > lines/expected
    for file in $(planted | awk -v library="$library" '$1 == library { print $3 }' | sort -u); do
      diff -u /dev/null "$(source_file "base/kraken/.build/$library/src" "$library" "$file")" || true
    done > lines/patch
    kraken report "lines/$library" --diff lines/patch --json | jq -r '.lines[] | "\(.file | sub(".*/"; "")):\(.line) \(.state)"' |
      awk -v library="$library" 'NR == FNR { expected[$1] = $2; next }
        $1 in expected { if ($2 ~ /reached/) { both++; same += $2 == expected[$1] } else others++ }
        END { printf "%s: %d of %d agree (%.1f%%); only llvm-cov counts %d more\n", library, same, both, 100 * same / both, others }' lines/expected -
  done
}

# Compares each estimate in the first half of a fresh campaign with the wait that followed it.
estimate() {
  local library time=${TIME:-180}
  for library in "${libraries[@]}"; do build_base kraken "$library"; done
  for library in "${libraries[@]}"; do
    [[ -d estimate-$library ]] ||
      fuzz "base/kraken/$library" -o "estimate-$library" -i "$checkout/harnesses/$library/seeds" --time "${time}s" 2> /dev/null &
  done
  wait
  for library in "${libraries[@]}"; do
    jq -rs --arg library "$library" '. as $all | [.[] | select(.seconds_to_next_edge and .seconds < $all[-1].seconds / 2) | . as $now
      | ((first($all[] | select(.edges > $now.edges)) // $all[-1]).seconds - .seconds) as $wait
      | {$wait, expected: .seconds_to_next_edge, factor: ($wait / .seconds_to_next_edge | [., 1 / .] | max)}]
      | def mean(f): map(f) | add / length * 10 | round / 10;
      "\($library): \(length) estimates, mean \(mean(.expected)) s against \(mean(.wait)) s, median factor \(map(.factor) | sort[length / 2 | floor] * 10 | round / 10)"' \
      "estimate-$library/stats.jsonl"
  done
}

[[ $# == 1 && $1 =~ ^(regressions|harmless|lines|estimate)$ ]] || { sed -n '2,7s/^# \?//p' "$0" >&2 && exit 2; }
mkdir -p "$checkout/target/bench/change"
cd "$checkout/target/bench/change"
"$1"
