#!/usr/bin/env bash
# Installs what is missing, then runs a task of Makefile.toml: ./x fuzz, ./x test, ./x build, ...
set -euo pipefail
unset CDPATH

task=${1:-help}
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

say() { echo "x: $*" >&2; }
has() { command -v "$1" >/dev/null; }
is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }
is_available() { [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
llvm_packages() { echo "clang-$1 llvm-$1-dev libclang-rt-$1-dev"; }

# Fetches apt's lists, once, and only if something has to be looked up.
update_lists() {
  [[ -z ${updated-} ]] || return 0
  say "updating the package lists"
  as_root apt-get update -qq || say "some package lists could not be updated"
  updated=1
}

# Sets `llvm` to a version that is installed, or else to one that can be. The tested ones come first.
choose_llvm() {
  for llvm in 19 22 21 20; do ! is_installed "llvm-$llvm-dev" || return 0; done
  update_lists
  for llvm in 19 22 21 20; do ! is_available "llvm-$llvm-dev" || return 0; done
  say "this release has no LLVM 19 or later: add LLVM's own package repository, and run this again"
  exit 1
}

install_packages() {
  local wanted="build-essential git zip" missing=() package
  if [[ -n ${LLVM_CONFIG-} ]]; then
    llvm=$("$LLVM_CONFIG" --version) && llvm=${llvm%%.*}
  else
    choose_llvm
    wanted+=" $(llvm_packages "$llvm")"
    export LLVM_CONFIG=llvm-config-$llvm
  fi
  case $task in
    test | lint) wanted+=" clang-format-$llvm clang-tidy-$llvm shellcheck" ;;&
    test | lint | bench-languages) wanted+=" golang-go golang-gopkg-yaml.v3-dev python3-dev python3-venv" ;;&
    test) wanted+=" cmake meson ninja-build autoconf automake libtool libc++-$llvm-dev libc++abi-$llvm-dev" ;;&
    test) wanted+=" chromium gdb jq lcov lldb-$llvm tmux" ;;
    bench-go) wanted+=" golang-go python3 golang-github-pelletier-go-toml.v2-dev golang-github-yuin-goldmark-dev golang-mvdan-sh-dev" ;;&
    bench-go) wanted+=" golang-github-stretchr-testify-dev golang-github-frankban-quicktest-dev golang-github-kr-pretty-dev" ;;
    bench) wanted+=" lld-$llvm" ;;
    bench-init) wanted+=" cmake meson ninja-build autoconf automake autopoint gettext libtool jq" ;;
    test-cluster) wanted+=" slurmctld slurmd slurm-client munge iproute2 jq openssl shellcheck" ;;
  esac
  # The compiler plugin is tested on both of these, wherever the distribution has them.
  if [[ $task == test ]]; then
    for version in 19 22; do
      is_installed "llvm-$version-dev" || update_lists
      if is_installed "llvm-$version-dev" || is_available "llvm-$version-dev"; then
        wanted+=" $(llvm_packages "$version")"
      fi
    done
  fi
  for package in $wanted; do
    is_installed "$package" || [[ " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  update_lists
  say "installing ${missing[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

check_packages() {
  local version
  version=$("${LLVM_CONFIG:-llvm-config}" --version 2>/dev/null) || version=0
  ((${version%%.*} < 19)) || return 0
  say "install clang 19 or later, LLVM's development files, compiler-rt and make:"
  say "  Fedora: clang llvm-devel compiler-rt make    Arch: clang llvm compiler-rt make"
  say "The tests also need cmake, meson, autoconf, automake, libtool, libc++, shellcheck, clang-format,"
  say "clang-tidy, chromium, gdb, jq, lcov, lldb, tmux, Go and Python. LLVM_CONFIG selects an LLVM."
  exit 1
}

# Takes rustup's default toolchain if it is new enough, and otherwise the oldest that is.
use_recent_rust() {
  local needed present
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
  present=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) || present=0
  if ! printf '%s\n' "$needed" "$present" | sort --version-sort --check=quiet; then
    export RUSTUP_TOOLCHAIN=$needed
    [[ $(rustup toolchain list) != *"$needed-"* ]] || return 0
    say "installing Rust $needed, beside the default toolchain"
    rustup toolchain install --profile minimal "$needed"
  fi
}

# Installs the package $2 into the user's cache, unless its program $1 is there already.
from_conda_forge() {
  local tools=${XDG_CACHE_HOME:-$HOME/.cache}/kraken-tools action=create
  [[ :$PATH: == *":$tools/bin:"* ]] || PATH=$PATH:$tools/bin
  ! has "$1" || return 0
  has micromamba || { say "$1 is missing: install it, or micromamba to fetch conda-forge's $2" && return 0; }
  [[ ! -d $tools/conda-meta ]] || action=install
  say "installing $2 into $tools"
  micromamba "$action" --quiet --yes --prefix "$tools" --channel conda-forge "$2" >/dev/null
}

# Installs Python's linter and type checker into the user's cache, unless they are there already.
install_python_linters() {
  local tools=${XDG_CACHE_HOME:-$HOME/.cache}/kraken-python-tools
  PATH=$PATH:$tools/bin
  ! { has ruff && has mypy; } || return 0
  say "installing ruff and mypy into $tools"
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet 'ruff==0.14.*' 'mypy==1.18.*' types-PyYAML
}

case $task in
  help | -h | --help)
    echo "usage: ./x fuzz [HARNESS] [OPTIONS] | test | build | lint | dist | test-install | test-cluster"
    echo "       ./x bench | bench-ab | bench-speed | bench-init | bench-go | bench-languages | bench-scaling | soak | fuzz-parsers"
    exit 0
    ;;
esac
has cargo || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
has cargo || { say "Rust is missing: install it with rustup" && exit 1; }
if has apt-get && has dpkg-query; then install_packages; else check_packages; fi
use_recent_rust
if [[ $task == test || $task == lint ]] && ! { cargo clippy --version && cargo fmt --version; } &>/dev/null; then
  say "installing clippy and rustfmt"
  rustup component add clippy rustfmt
fi
if [[ $task != fuzz ]] && ! cargo make --version &>/dev/null; then
  say "installing cargo-make, which takes a minute or two"
  # It only starts other programs, so a quick unoptimised build will do.
  CARGO_PROFILE_DEV_DEBUG=false cargo install --locked --debug --no-default-features --bin cargo-make cargo-make
fi
if [[ $task == dist || $task == test-install ]] && has dpkg-shlibdeps && ! cargo deb --version &>/dev/null; then
  say "installing cargo-deb"
  CARGO_PROFILE_DEV_DEBUG=false cargo install --locked --debug cargo-deb
fi
if [[ $task == bench-languages || $task == bench-init ]] && ! cargo fuzz --version &>/dev/null; then
  say "installing cargo-fuzz"
  cargo install --locked cargo-fuzz
fi
case $task in
  test | lint) install_python_linters ;;&
  test | lint) from_conda_forge actionlint actionlint ;;&
  test | test-rust | bench-scaling) from_conda_forge weed seaweedfs ;;
  test-cluster)
    from_conda_forge etcd etcd
    from_conda_forge kube-apiserver kubernetes-server
    from_conda_forge kubectl kubernetes-client
    ;;
esac
# End-to-end tests wait for about half of their time.
(($(nproc) >= 4)) || export RUST_TEST_THREADS=${RUST_TEST_THREADS:-4}
if [[ ! -e ${CARGO_TARGET_DIR:-$root/target}/release/kraken-cc ]]; then
  # Cargo hides the output of a build script, and compiler-wrapper/build.rs runs a whole second build.
  say "building Kraken for the first time, which takes several minutes"
  say "cargo shows no progress for minutes while the build script of kraken-cc compiles the fuzzing runtime"
fi
if [[ $task == fuzz ]]; then
  # This is the task `build` of Makefile.toml. cargo-make would turn the exit status 77 into one of its own.
  (cd "$root" && cargo build --locked --release -p kraken-fuzz -p kraken-cc)
  exec "$root/harnesses/fuzz" "${@:2}"
fi
exec cargo make --makefile "$root/Makefile.toml" "$@"
