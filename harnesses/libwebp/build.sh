#!/usr/bin/env bash
# libwebp's decoder and demuxer. An empty config.h leaves out threads and vector code.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

webp=$SRC/libwebp-sys/vendor
mkdir -p "$WORK/src/webp"
: >"$WORK/src/webp/config.h"

compile -DHAVE_CONFIG_H -I"$WORK" -I"$webp" "$webp"/src/{dec,demux}/*.c \
  "$webp"/src/dsp/{alpha_processing,cpu,dec,dec_clip_tables,filters,lossless,rescaler,upsampling,yuv}.c \
  "$webp"/src/utils/{bit_reader,color_cache,filters,huffman,quant_levels_dec,random,rescaler,thread}_utils.c \
  "$webp"/src/utils/{palette,utils}.c
compile -I"$webp/src" harness.c
link_target libwebp
