#!/usr/bin/env bash
# Installs Kraken in each way, outside the checkout, and has each installation find a planted bug. It tries the
# last commit and the packages in target/dist. Root runs the programs as the user nobody.
set -euo pipefail
cd "$(dirname "$0")/.."

checkout=$PWD dist=$(realpath "${CARGO_TARGET_DIR:-target}")/dist
scratch=$(mktemp -d --tmpdir 'kraken install.XXXXXX')
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
as_user=()
((EUID != 0)) || as_user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)

# Builds the tutorial in parallel with the programs in $2, from an empty cache, and fuzzes it.
find_bug() {
  local home="$scratch/home of $1" status=0
  mkdir "$home"
  cp harnesses/tutorial/*.[ch] "$home"
  ((EUID != 0)) || chown -R nobody "$home"
  local user=("${as_user[@]}" env -i -C "$home" "HOME=$home" "PATH=$2:/usr/bin:/bin")
  "${user[@]}" make --quiet -j2 CC=kraken-cc CFLAGS='-g -O1 -fsanitize=address' harness.o parser.o
  "${user[@]}" kraken-cc -fsanitize=fuzzer,address harness.o parser.o -o target
  "${user[@]}" kraken fuzz ./target --stop-on-finding --time 2m 2> "$scratch/output" || status=$?
  ((status == 77)) || { cat "$scratch/output" && exit 1; }
  echo -n "$1: "
  grep --max-count 1 '^new finding: .*parser\.c:' "$scratch/output"
}

tar --extract --file "$dist"/*.tar.gz --directory "$scratch"
mv "$scratch"/kraken-*-llvm* "$scratch/moved"
find_bug tarball "$scratch/moved/bin"

if command -v dpkg-shlibdeps > /dev/null; then
  apt-get install --simulate --quiet "$dist"/*.deb > /dev/null
  dpkg-deb --field "$dist"/*.deb Depends | grep 'libc6.*libclang-rt\|libclang-rt.*libc6'
  dpkg-deb --extract "$dist"/*.deb "$scratch/deb"
  ls "$scratch"/deb/usr/share/{man/man1/kraken.1.gz,bash-completion/completions/kraken} > /dev/null
  find_bug deb "$scratch/deb/usr/bin"
fi

# A cargo home of its own, so that cargo's checkout can be deleted too. It shares the downloaded crates.
mkdir "$scratch/cargo home"
for shared in registry config.toml; do
  shared=${CARGO_HOME:-$HOME/.cargo}/$shared
  [[ ! -e $shared ]] || ln -s "$shared" "$scratch/cargo home"
done
git clone --quiet "$checkout" "$scratch/clone"
env -C "$scratch" CARGO_HOME="$scratch/cargo home" CARGO_TARGET_DIR="$scratch/build" cargo install --quiet --locked \
  --root "$scratch/from git" --git "file://${scratch// /%20}/clone" kraken-fuzz kraken-cc
rm -rf "$scratch"/{clone,"cargo home",build}
find_bug git "$scratch/from git/bin"
