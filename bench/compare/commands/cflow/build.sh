#!/usr/bin/env bash
# It charts the calls in C source.
set -eu
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack cflow 1.7 "$WORK/cflow"
cd "$WORK/cflow"
# Its checks take longer than its build, and give the same answers for every compiler that wraps clang.
CC=clang-19 CFLAGS='' ./configure --quiet --disable-nls --cache-file="$OUT/../../cflow.cache"
for part in gnu src; do
  make --silent -C "$part" -j "$(nproc)" CC="$CC" CFLAGS="$CFLAGS -w" AR=llvm-ar-19 RANLIB=llvm-ranlib-19
done
cp src/cflow "$OUT"
