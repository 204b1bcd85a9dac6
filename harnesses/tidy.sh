#!/usr/bin/env bash
# tidy.sh CLANG_TIDY: lints the harnesses, against their libraries' headers.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

src=$(mktemp -d)
trap 'rm -rf "$src"' EXIT
sources/link.sh "$src"
cp "$src/libpng-src/libpng/scripts/pnglibconf.h.prebuilt" "$src/pnglibconf.h"
flags=(-Wall -Wextra -Wno-unused-parameter -DPNG_DISABLE_ADLER32_CHECK_SUPPORTED)
for folder in "$src"/{,libpng-src/libpng,libz-sys/src/zlib,libsqlite3-sys/sqlite3,expat-sys/expat/lib} \
  "$src"/{harfbuzz-sys/harfbuzz/src,lua-src/lua-5.4.*,freetype-sys/freetype2/include,libwebp-sys/vendor/src}; do
  flags+=(-isystem "$folder")
done

"$1" --quiet {libpng,sqlite,harfbuzz,expat,freetype,libwebp,tutorial,unconfined}/*.c -- "${flags[@]}"
"$1" --quiet lua/*.c -- "${flags[@]}" -Ilua '-DLUA_USER_H="config.h"'
