#!/usr/bin/env bash
# faad2's decoder of AAC, at the paper's command line.
set -eu
# shellcheck source=SCRIPTDIR/../../../../harnesses/recipe.sh
source ../../../../harnesses/recipe.sh
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack faad2 2.10.1 "$WORK/faad"
cd "$WORK/faad"
compile -w -Iinclude -Ilibfaad '-DPACKAGE_VERSION="2.10.1"' -DSTDC_HEADERS -DHAVE_{STDINT_H,STRING_H,MEMCPY,LRINTF} \
  libfaad/*.c frontend/{main,audio,mp4read,unicode_support}.c
link_program faad
