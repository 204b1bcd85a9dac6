#!/usr/bin/env bash
# SQLite's amalgamation. Without lookaside, a sanitizer sees every allocation.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

sqlite=$SRC/libsqlite3-sys/sqlite3

compile -DSQLITE_THREADSAFE=0 -DSQLITE_TEMP_STORE=3 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_LOCALTIME \
  -DSQLITE_OMIT_LOOKASIDE -DSQLITE_PRINTF_PRECISION_LIMIT=1000 -DSQLITE_ENABLE_MATH_FUNCTIONS "$sqlite/sqlite3.c"
compile -I"$sqlite" harness.c
link_target sqlite
