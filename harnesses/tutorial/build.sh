#!/usr/bin/env bash
# A small parser with planted bugs. Two of them show only under AddressSanitizer.
set -eu
CFLAGS+=" -fsanitize=address"
CXXFLAGS+=" -fsanitize=address"
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

compile harness.c parser.c
link_target tutorial
