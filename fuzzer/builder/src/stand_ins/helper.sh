#!/usr/bin/env bash
# Runs `kraken` as the helper that has this script's name: see helpers.rs. It instruments what it builds by itself.
PATH=${PATH//"${0%/*}:"/}
unset KRAKEN_DEFAULT_FLAGS
CC=@CLANG@ CXX=@CLANG@++ exec -a "${0##*/}" @KRAKEN@ "$@"
