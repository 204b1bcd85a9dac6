#!/usr/bin/env bash
# A decoder of AV1, at the paper's command line. The paper's release had one thread by default.
set -eu
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack dav1d 1.0.0 "$WORK/dav1d"
cd "$WORK/dav1d"
LDFLAGS=$CFLAGS AR=llvm-ar-19 meson setup built --buildtype=plain --default-library=static -Db_ndebug=true \
  -Denable_asm=false -Denable_tests=false >/dev/null
ninja --quiet -C built tools/dav1d
cp built/tools/dav1d "$OUT"
