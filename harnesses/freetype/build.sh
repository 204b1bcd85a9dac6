#!/usr/bin/env bash
# FreeType with the drivers in modules.h. The benchmark's old release comes in a crate of another name.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

freetype=$SRC/freetype-sys/freetype2
[[ ! -d $SRC/servo-freetype-sys ]] || freetype=$SRC/servo-freetype-sys/freetype2

compile -w -I. -I"$freetype/include" -DFT2_BUILD_LIBRARY '-DFT_CONFIG_MODULES_H="modules.h"' \
  "$freetype"/src/{truetype/truetype,sfnt/sfnt,autofit/autofit,cff/cff,psaux/psaux,type1/type1,bdf/bdf}.c \
  "$freetype"/src/{psnames/psnames,pshinter/pshinter,smooth/smooth,raster/raster,gzip/ftgzip}.c \
  "$freetype"/src/base/ft{base,bitmap,debug,init,mm,system}.c
compile -I"$freetype/include" harness.c
link_target freetype
