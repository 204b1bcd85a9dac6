#!/usr/bin/env bash
# An assembler, at the paper's command line.
set -eu
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack nasm 2.16.01 "$WORK/nasm"
cd "$WORK/nasm"
# Its checks take longer than its build, and give the same answers for every compiler that wraps clang.
CC=clang-19 CFLAGS='' ./configure --quiet
make --silent -j "$(nproc)" CC="$CC" CFLAGS="$CFLAGS -w" LDFLAGS="$CFLAGS" AR=llvm-ar-19 RANLIB=llvm-ranlib-19 nasm
cp nasm "$OUT"
