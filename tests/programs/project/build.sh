#!/bin/bash -eu
# As an OSS-Fuzz project would have it, unquoted variables and all.
# shellcheck disable=SC2086

autoreconf -i
./configure --prefix=$WORK/prefix
make install
$CXX $CXXFLAGS $SRC/harness.cc $LIB_FUZZING_ENGINE $WORK/prefix/lib/libconsumer.a -o $OUT/target
$CXX $CXXFLAGS $SRC/harness.cc -lFuzzingEngine -L.libs -lconsumer -Wl,-rpath,$PWD/.libs -o $OUT/older
echo "$SANITIZER" >$OUT/sanitizer
