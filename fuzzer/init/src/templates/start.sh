#!/bin/bash -eu
# Builds the fuzz targets into $OUT. `kraken build` runs it with the variables that OSS-Fuzz gives a build script.
# shellcheck disable=SC2016,SC2086 # The flags are lists of words, and $ORIGIN is the loader's.
shopt -s nullglob
cd "$(dirname "$0")/.."
