#!/usr/bin/env bash
# libpng's reader and zlib's inflater.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

png=$SRC/libpng-src/libpng
zlib=$SRC/libz-sys/src/zlib
# The stock configuration, less the writer.
while IFS= read -r line; do
  [[ $line == *WRITE* || $line == *SAVE_INT_32* ]] || echo "$line"
done <"$png/scripts/pnglibconf.h.prebuilt" >"$WORK/pnglibconf.h"
flags=(-I"$WORK" -I"$png" -I"$zlib" -DPNG_DISABLE_ADLER32_CHECK_SUPPORTED -DPNG_ARM_NEON_OPT=0)

compile "${flags[@]}" harness.c "$png"/png{,error,get,mem,read,rio,rtran,rutil,set,trans}.c
compile "$zlib"/{adler32,crc32,inffast,inflate,inftrees,zutil}.c
link_target "${1:-libpng}"
