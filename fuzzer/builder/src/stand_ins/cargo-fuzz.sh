#!/usr/bin/env bash
# `cargo fuzz build` and `cargo fuzz list` for a build script. The targets get Kraken's engine, and are left where cargo-fuzz
# leaves them.
set -euo pipefail

fail() { echo "kraken build: $*" >&2 && exit 2; }

[[ ${1-} != fuzz ]] || shift
action=${1-} folder='' sanitizer=${SANITIZER:-address} options=() release=() asserts=''
shift
while (($#)); do
  [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  case $1 in
    --fuzz-dir) folder=$2 && shift ;;
    -s | --sanitizer) sanitizer=$2 && shift ;;
    --features) options+=("$1" "$2") && shift ;;
    --no-default-features | --all-features) options+=("$1") ;;
    -O | --release) release=(-O) ;;
    -a | --debug-assertions) asserts=1 ;;
    -v | --verbose | --strip-dead-code) ;;
    -*) fail "its cargo fuzz does not take $1" ;;
    *) options+=("$1") ;;
  esac
  shift
done
[[ -n $asserts ]] || options+=("${release[@]}")
if [[ -z $folder ]]; then
  folder=$PWD
  until [[ -f $folder/fuzz/Cargo.toml || -z $folder ]]; do folder=${folder%/*}; done
  folder+=/fuzz
fi

# `kraken cargo` has its own compilers for C, which leave the code of build scripts alone.
unset CC CXX CFLAGS CXXFLAGS KRAKEN_DEFAULT_FLAGS
PATH=${PATH//"${0%/*}:"/}
case $action in
  list) exec @KRAKEN@ cargo --fuzz-dir "$folder" ;;
  build)
    out=${CARGO_TARGET_DIR:-$folder/target}/$(rustc --print host-tuple)/release
    mkdir -p "$out"
    @KRAKEN@ cargo --fuzz-dir "$folder" --sanitizer "$sanitizer" --build-only "${options[@]}" |
      while read -r program; do cp --remove-destination "$program" "$out/"; done
    ;;
  *) fail "its cargo fuzz can only build and list" ;;
esac
