#!/usr/bin/env bash
# Expat 2.1.0, an old release with known bugs.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

expat=$SRC/expat-sys/expat/lib
flags=()
if [[ -d $SRC/xmp_toolkit ]]; then
  # The benchmark checks that a bug is gone in Expat 2.5.0, which needs a configuration.
  expat=$SRC/xmp_toolkit/external/libexpat/expat/lib
  echo '#define XML_POOR_ENTROPY' >"$WORK/expat_config.h"
  flags=(-I"$WORK" -DBYTEORDER=1234)
fi

compile -w "${flags[@]}" -DHAVE_MEMMOVE -DXML_NS -DXML_DTD -DXML_CONTEXT_BYTES=1024 "$expat"/xml{parse,role,tok}.c
compile -I"$expat" harness.c
link_target expat
