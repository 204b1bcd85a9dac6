#!/bin/bash
# An OSS-Fuzz script. As in most projects, `make` would reuse the objects of an earlier build.
make library.o reader.o copier.o
for name in reader copier; do
  # shellcheck disable=SC2086
  $CC $CFLAGS $LIB_FUZZING_ENGINE $name.o library.o -o "$OUT/$name"
done
