#!/usr/bin/env bash
# An editor of GIF files.
set -eu
# shellcheck source=SCRIPTDIR/../../../../harnesses/recipe.sh
source ../../../../harnesses/recipe.sh
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack gifsicle 1.93 "$WORK/gifsicle"
cd "$WORK/gifsicle"
echo '#define GIF_ALLOCATOR_DEFINED 1
#define Gif_Free free' >config.h
compile -w -includesys/stat.h -I. -Iinclude -DHAVE_{CONFIG_H,INTTYPES_H,UNISTD_H,SYS_STAT_H,SYS_TYPES_H,POW,STRERROR,STRTOUL,MKSTEMP,UINTPTR_T} \
  '-DVERSION="1.93"' "-DPATHNAME_SEPARATOR='/'" -DRANDOM=random -DSIZEOF_{VOID_P,UNSIGNED_LONG}=8 -DSIZEOF_{FLOAT,UNSIGNED_INT}=4 \
  src/{clp,fmalloc,giffunc,gifread,gifunopt,gifwrite,merge,optimize,quantize,support,xform,gifsicle}.c
link_program gifsicle
