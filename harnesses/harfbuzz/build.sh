#!/usr/bin/env bash
# HarfBuzz as one translation unit, deaf to the environment and the locale.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

harfbuzz=$SRC/harfbuzz-sys/harfbuzz/src

compile -std=c++17 -fno-exceptions -fno-rtti -w -DHB_NO_MT -DHB_NO_GETENV -DHB_NO_SETLOCALE -DHB_NO_OPEN \
  "$harfbuzz/harfbuzz.cc"
compile -I"$harfbuzz" harness.c
link_target harfbuzz
