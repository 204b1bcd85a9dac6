#!/usr/bin/env bash
# An interpreter of JavaScript.
set -eu
# shellcheck source=SCRIPTDIR/../../../../harnesses/recipe.sh
source ../../../../harnesses/recipe.sh
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack mujs 1.3.2 "$WORK/mujs"
cd "$WORK/mujs"
compile -w js*.c regexp.c utf.c main.c
link_program mujs
