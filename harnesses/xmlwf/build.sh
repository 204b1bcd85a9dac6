#!/usr/bin/env bash
# Expat's checker: a program with a main of its own, which gets its input as the file `arguments` says.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

expat=$SRC/expat-sys/expat

compile -w -DHAVE_MEMMOVE -DHAVE_UNISTD_H -DXML_NS -DXML_DTD -DXML_CONTEXT_BYTES=1024 -I"$expat/lib" \
  "$expat"/lib/xml{parse,role,tok}.c "$expat"/xmlwf/{xmlwf,xmlfile,codepage,unixfilemap}.c
wait_for_compilers 0
"$CC" "${cflags[@]}" "${objects[@]}" -o "$OUT/xmlwf"
