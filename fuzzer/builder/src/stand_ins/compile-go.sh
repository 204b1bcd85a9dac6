#!/usr/bin/env bash
# compile_go_fuzzer, compile_native_go_fuzzer and its second version: PACKAGE FUNCTION TARGET [TAGS].
set -eu
(($# >= 3)) || { echo "usage: ${0##*/} PACKAGE FUNCTION TARGET [TAGS]" >&2 && exit 2; }
package=$1 function=$2 target=$3 tags=gofuzz tool=go-118-fuzz-build

if [[ ${0##*/} == compile_go_fuzzer ]]; then
  tags=${4:-$tags} tool=go-fuzz
  # Scripts count on this helper to find the package, and to bring its module up to date or to make one.
  is_found() { go list -tags "$tags" "$package" &>/dev/null; }
  [[ ! -d $GOPATH/src/$package ]] || cd "$GOPATH/src/$package"
  is_found || [[ $(go env GOMOD) == */go.mod ]] || go mod init "$package" || true
  [[ $(go env GO111MODULE) == off ]] || go mod tidy || true
fi

archive=$WORK/$target.a
"$tool" -tags "$tags" -func "$function" -o "$archive" "$package"
# shellcheck disable=SC2086 # Each of these variables is a list of words.
$CXX $CXXFLAGS $LIB_FUZZING_ENGINE "$archive" -lresolv -o "$OUT/$target"
rm -f "$archive" "${archive%.a}.h"
