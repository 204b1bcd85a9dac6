#!/usr/bin/env bash
# Compares Kraken with libFuzzer on Rust, Go and Python, in target/bench/languages. It needs two free cores.
# A part goes on where it was stopped; delete its folder to measure again.
#
#   bench/languages/run.sh rust|go|python
#
# docs/benchmarks.md describes each part. TIME, in seconds, and TRIALS change their defaults. TRIALS=0 only builds.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
checkout=$(realpath "$here/../..")
PATH=${KRAKEN_DIR:-$checkout/target/release}:$PATH
crates=(goblin image tiff)
# Naming the frames of each crash would cost libFuzzer its time.
export ASAN_OPTIONS=symbolize=0:detect_leaks=0:detect_odr_violation=0 UBSAN_OPTIONS=symbolize=0 RUST_BACKTRACE=0

# Waits until a core is free.
await_core() { while (($(jobs -r | wc -l) >= 2)); do wait -n; done; }

# Fuzzes the program $1 in the folder $2, and prints the number of executions.
run_kraken() {
  local options=()
  [[ ! -f dict ]] || options=(--dict dict)
  kraken fuzz "$1" --plain -j 1 --timeout 2s --time "${time}s" -i seeds -o "$2" "${options[@]}" 2> "$2.log" || [[ $? == 77 ]]
  kraken status "$2" --json | jq .executions
}

# The same for libFuzzer, which is started again after each failure.
run_libfuzzer() {
  local end=$((EPOCHSECONDS + time)) options=(-timeout=2 -print_final_stats=1 -print_funcs=0 -artifact_prefix="$2/")
  [[ ! -f dict ]] || options+=(-dict=dict)
  mkdir -p "$2/corpus"
  while ((EPOCHSECONDS < end)); do
    "$1" "$2/corpus" seeds "${options[@]}" -max_total_time=$((end > EPOCHSECONDS ? end - EPOCHSECONDS : 1)) || true
  done &> "$2.log"
  awk '/^stat::number_of_executed_units/ { sum += $2 } END { print sum }' "$2.log"
}

# Prints the edges that the libFuzzer program `judge` counts on the seeds and the corpus in the folder $1.
count_edges() { ./judge -runs=0 -artifact_prefix="$1/" "$1/corpus" seeds 2>&1 | awk '$2 == "INITED" { print $4 }'; }

# Prints the number of places at which `judge` panics on the failing inputs in the folder $1.
count_panics() {
  find "$1" -type f \( -name 'crash-*' -o -path '*/findings/*/input' -o -path '*/findings/*/more/*' \) |
    while read -r input; do ./judge -timeout=5 -artifact_prefix="$1/judge-" "$input" 2>&1 || true; done |
    awk '/^thread .* panicked at / && !seen[$NF]++ { places++ } END { print places + 0 }'
}

# In the present folder, runs the program $1 for trial $2, and saves what the function $3 counts and the speed.
trial() {
  local engine=libfuzzer executions count
  [[ $1 != kraken* ]] || engine=kraken
  rm -rf "$1-$2"
  executions=$("run_$engine" "./$1" "$1-$2")
  count=$("$3" "$1-$2")
  echo "[${count:?the judge has failed}, $((executions / time))]" > "$1-$2.json"
}

# Runs the trials of each program in the array `arms`, in each of the folders $2..., which the function $1 judges.
compare() {
  local number folder arm
  for number in $(seq "$trials"); do
    for folder in "${@:2}"; do
      for arm in "${arms[@]}"; do
        [[ -s $folder/$arm-$number.json ]] || (cd "$folder" && trial "$arm" "$number" "$1") &
        await_core
      done
    done
  done
  wait
  ((trials > 0)) || return 0
  for folder in "${@:2}"; do
    for arm in "${arms[@]}"; do
      jq -rs --arg name "$folder $arm" --arg unit "${1#count_}" 'def median: sort[length / 2 | floor]; transpose
        | "\($name): \(.[0] | "\(median) \($unit) (\(min) to \(max))"), \(.[1] | median) executions/s"' "$folder/$arm"-[0-9]*.json
    done
  done
}

# Builds the crate $2 of the release $1 as the program $3, by `cargo fuzz build` or `kraken cargo` with the options $4...
build_crate() {
  local project=$checkout/bench/compare/crates/$1 program
  local -x CARGO_TARGET_DIR=$PWD/cargo/$3
  if [[ $3 == kraken* ]]; then
    program=$(kraken cargo "$2" --build-only --fuzz-dir "$project" "${@:4}")
  else
    (cd "$checkout/bench/compare" && RUSTC_BOOTSTRAP=1 cargo fuzz build "$2" --fuzz-dir "$project" "${@:4}")
    program=$CARGO_TARGET_DIR/$(rustc --print=host-tuple)/release/$2
  fi
  cp "$program" "$1/$2/$3"
}

rust() {
  local time=${TIME:-30} trials=${TRIALS:-3} release crate seed arm
  local arms=(cargo-fuzz-address kraken-address kraken-address-no-plugin cargo-fuzz kraken-no-plugin)
  local -A build_options=(
    [cargo-fuzz-address]="" [kraken-address]="--sanitizer address" [kraken-address-no-plugin]="--sanitizer address --no-regions"
    [cargo-fuzz]="--sanitizer none" [kraken-no-plugin]="--no-regions"
  )
  for release in old current; do
    for crate in "${crates[@]}"; do
      [[ ! -e $release/$crate/judge ]] || continue
      "$checkout/bench/compare/samples.sh" "$crate" "$release/$crate"
      for arm in "${arms[@]}"; do
        # shellcheck disable=SC2086 # The options are several words.
        build_crate "$release" "$crate" "$arm" ${build_options[$arm]} &
        await_core
      done
      wait
      # libFuzzer cannot start from a seed that fails.
      for seed in "$release/$crate"/seeds/*; do
        "$release/$crate/cargo-fuzz-address" -exact_artifact_path=/dev/null "$seed" &> /dev/null || rm "$seed"
      done
      ln -s cargo-fuzz "$release/$crate/judge"
    done
  done
  compare count_panics "${crates[@]/#/old/}"
  compare count_edges "${crates[@]/#/current/}"
}

go() {
  local time=${TIME:-60} trials=${TRIALS:-5} arms=(libfuzzer kraken)
  mkdir -p yaml && cp -R "$here/seeds" yaml
  GO111MODULE=off GOPATH=/usr/share/gocode command go build -buildmode=c-archive -tags=libfuzzer -gcflags=all=-d=libfuzzer \
    -o harness.a "$here/go/main.go"
  kraken-cxx -fsanitize=fuzzer harness.a -o yaml/kraken
  "$(kraken-cxx -print-prog-name=clang++)" -fsanitize=fuzzer harness.a -o yaml/libfuzzer
  ln -sf libfuzzer yaml/judge
  compare count_edges yaml
}

python() {
  local time=${TIME:-60} trials=${TRIALS:-5} arms=(libfuzzer kraken)
  mkdir -p yaml && cp -R "$here/seeds" yaml
  python3 -m venv venv
  venv/bin/pip install --quiet atheris==3.0.0 PyYAML==6.0.3
  PYTHON=venv/bin/python kraken build "$here/fuzz_yaml.py" --sanitizer none
  mv out/fuzz_yaml yaml/kraken
  printf '#!/usr/bin/env bash\nexec %q %q "$@"\n' "$PWD/venv/bin/python" "$here/fuzz_yaml.py" > yaml/libfuzzer
  chmod +x yaml/libfuzzer
  ln -sf libfuzzer yaml/judge
  compare count_edges yaml
}

[[ $# == 1 && $1 =~ ^(rust|go|python)$ ]] || { sed -n '2,7s/^# \?//p' "$0" >&2 && exit 2; }
mkdir -p "$checkout/target/bench/languages/$1"
cd "$checkout/target/bench/languages/$1"
"$1"
