#!/usr/bin/env bash
# Expat 2.1.0, an old release with known bugs.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

expat=$SRC/expat-sys/expat/lib

compile -w -DHAVE_MEMMOVE -DXML_NS -DXML_DTD -DXML_CONTEXT_BYTES=1024 "$expat"/xml{parse,role,tok}.c
compile -I"$expat" harness.c
link_target expat
