#!/usr/bin/env bash
# A formatter of source code, in C++.
set -eu
# shellcheck source=SCRIPTDIR/../../../../harnesses/recipe.sh
source ../../../../harnesses/recipe.sh
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack astyle 3.1 "$WORK/astyle"
compile -w -DNDEBUG -includelimits.h "$WORK"/astyle/src/*.cpp
CC=$CXX link_program astyle
