#!/usr/bin/env bash
# Packs the built programs into target/dist: a tarball that works from any folder, and a .deb.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath "${CARGO_TARGET_DIR:-target}")
staged=$target/release/staged dist=$target/dist
version=$("$target/release/kraken" --version | cut -d ' ' -f 2)
llvm=$("$target/release/kraken-cc" --version | sed -n 's/.*built for clang \([0-9]*\).*/\1/p')

rm -rf "$staged" "$dist"
mkdir -p "$dist" "$staged"/{bin,share/{bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}}
install --strip "$target"/release/{kraken,kraken-cc,kraken-cxx} "$staged/bin"
(
  cd "$staged/share"
  ../bin/kraken completions bash > bash-completion/completions/kraken
  ../bin/kraken completions zsh > zsh/vendor-completions/_kraken
  ../bin/kraken completions fish > fish/vendor_completions.d/kraken.fish
  ../bin/kraken man --dir man/man1
  gzip -9n man/man1/*
  mkdir -p doc/kraken-fuzz
)
cp -R README.md CHANGELOG.md LICENSE-MIT LICENSE-APACHE docs include "$staged/share/doc/kraken-fuzz"

name=kraken-$version-$(uname -m)-llvm$llvm
tar --create --gzip --owner=0 --group=0 --file "$dist/$name.tar.gz" --directory "$target/release" \
  --transform "s/^staged/$name/" staged
if command -v dpkg-shlibdeps > /dev/null; then
  cargo deb --quiet --no-build --no-strip --package kraken-fuzz --variant "llvm$llvm" --output "$dist"
else
  echo "dist: no .deb is made, since dpkg-shlibdeps is missing" >&2
fi
ls "$dist"/*
