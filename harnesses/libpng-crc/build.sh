#!/usr/bin/env bash
# libpng as in ../libpng, but with its CRC and Adler checks on.
set -eu
# That recipe reads the sources in $SRC.
CFLAGS="$CFLAGS -DCHECK_CHECKSUMS" bash -eu ../libpng/build.sh libpng-crc
