#!/usr/bin/env bash
# Lua 5.4, without its io, os, package and debug libraries and without the loader of binary chunks.
set -eu
# shellcheck source=SCRIPTDIR/../recipe.sh
source ../recipe.sh

lua=$(echo "$SRC"/lua-src/lua-5.4.*)
flags=(-I. -I"$lua" '-DLUA_USER_H="config.h"')

compile "${flags[@]}" harness.c budget.c guards.c \
  "$lua"/l{api,code,ctype,debug,do,dump,func,gc,lex,mem,object,opcodes,parser,state,string,table,tm,vm,zio}.c \
  "$lua"/l{aux,base,coro,math,str,tab,utf8}lib.c
link_target lua
