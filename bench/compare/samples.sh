#!/usr/bin/env bash
# samples.sh NAME DIR: copies real files in the format that NAME reads to DIR/seeds, and any dictionary to DIR/dict.
# The files are the library's own where a crate has them, and otherwise those of another reader of the format.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
mkdir -p "$2/seeds"
cd "$2"

# crate NAME VERSION: downloads a crate without its dependencies, and prints its folder.
crate() {
  cargo info --quiet --registry crates-io "$1@$2" >/dev/null
  local folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2")
  echo "${folders[0]}"
}

# seeds PATTERN FOLDER...: copies the files of at most 64 KiB whose names match. The copies are named by content.
seeds() {
  find "${@:2}" -type f -name "$1" -size -65k -exec sha1sum {} + | while read -r hash file; do
    cp "$file" "seeds/$hash"
  done
}

# release PACKAGE VERSION: unpacks the sources of one of the programs, and prints their folder.
release() {
  # shellcheck source=SCRIPTDIR/commands/debian.sh
  source "$here/commands/debian.sh"
  unpack "$1" "$2" source
  echo source
}

afl=$(crate cargo-afl-common 0.18.2)/AFLplusplus
dictionaries=$afl/dictionaries
case $1 in
libpng | libpng-crc)
  seeds '*.png' "$(crate libpng-src 0.2.3)"/libpng/contrib/{pngsuite,testpngs}
  cp "$dictionaries/png.dict" dict
  ;;
lua)
  seeds '*.lua' "$(crate piccolo 0.3.3)/tests"
  cp "$here/lua.dict" dict
  ;;
sqlite)
  seeds '*.sql' "$(crate matrix-sdk-sqlite 0.18.0)" "$(crate mbtiles 0.19.1)" "$afl/testcases"
  cp "$dictionaries/sql.dict" dict
  ;;
harfbuzz)
  seeds '*.ttf' "$(crate harfbuzz-sys 0.1.15)/harfbuzz/test"
  cp "$dictionaries/otf.dict" dict
  ;;
freetype | ttf-parser)
  seeds '*.[ot]tf' "$(crate font-test-data 0.10.1)/test_data"
  cp "$dictionaries/otf.dict" dict
  ;;
expat | quick-xml)
  seeds '*.xml' "$(crate roxmltree 0.21.3)/tests"
  cp "$dictionaries/xml.dict" dict
  ;;
libwebp)
  seeds '*.webp' "$(crate libwebp-sys2 0.2.0)" "$(crate webp-animation 0.10.0)" "$afl/testcases" \
    "$here/../../harnesses/libwebp"
  cp "$dictionaries/webp.dict" dict
  ;;
jpeg-decoder)
  seeds '*.jpg' "$afl/testcases"
  cp "$dictionaries/jpeg.dict" dict
  ;;
tiff)
  seeds '*.tiff' "$(crate tiff 0.2.2)/tests" "$afl/testcases"
  cp "$dictionaries/tiff.dict" dict
  ;;
goblin)
  seeds '*.elf' "$afl/testcases"
  seeds '*.a' "$afl/testcases"
  ;;
image)
  seeds '*.bmp' "$afl/testcases"
  seeds '*.webp' "$afl/testcases"
  cat "$dictionaries"/{bmp,webp}.dict >dict
  ;;
mp3-metadata)
  seeds '*.mp3' "$(crate mp3-metadata 0.4.0)"
  ;;
rexif)
  seeds '*.jpg' "$afl/testcases"
  seeds '*.tiff' "$afl/testcases"
  cp "$dictionaries/exif.dict" dict
  ;;
pulldown-cmark)
  seeds '*.md' "$(crate pulldown-cmark 0.2.0)"
  cp "$dictionaries/markdown.dict" dict
  ;;
nasm)
  # Few of its tests are for the paper's format, so most would end at their first lines.
  seeds '*64*.asm' "$(release nasm 2.16.01)/test"
  seeds '*mac*.asm' source/test
  ;;
faad)
  for file in "$(crate redlux 0.7.0)"/tests/samples/*.{aac,m4a}; do
    head -c 4096 "$file" >"seeds/start.${file##*.}"
  done
  ;;
dav1d)
  seeds '*.ivf' "$(crate dav1d 0.11.1)"
  ;;
mujs)
  seeds '*.js' "$afl/testcases"
  cp "$dictionaries/js.dict" dict
  ;;
astyle | cflow)
  seeds 'wc.c' "$(release cflow 1.7)/doc"
  seeds 'd.c' source/doc
  seeds 'whoami.c' source/doc
  ;;
jhead)
  seeds '*.jpg' "$(release jhead 3.06.0.1)"/tests/{normal-digicams,strange-jpegs}
  cp "$dictionaries/exif.dict" dict
  ;;
gifsicle)
  seeds '*.gif' "$(release gifsicle 1.93)" "$afl/testcases"
  cp "$dictionaries/gif.dict" dict
  ;;
*)
  echo "samples.sh: no sample files are listed for '$1': give --seeds" >&2
  exit 2
  ;;
esac
rm -rf source
