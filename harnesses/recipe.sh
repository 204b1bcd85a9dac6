# shellcheck shell=bash
# Shared steps of the build.sh recipes.
#
# A recipe runs in its own folder, with the variables of an OSS-Fuzz build: CC, CXX, CFLAGS, CXXFLAGS,
# LIB_FUZZING_ENGINE, SRC (one folder per crate of sources/Cargo.toml), WORK (scratch space) and OUT.
# CFLAGS and CXXFLAGS are lists of words; every other variable is one word and may hold spaces.

read -ra cflags <<<"${CFLAGS-}"
read -ra cxxflags <<<"${CXXFLAGS-}"
objects=()
compilers=()

# Waits until at most $1 compilers are running. After a failure it waits for all, and ends the recipe.
wait_for_compilers() {
  while ((${#compilers[@]} > $1)); do
    wait "${compilers[0]}" || { wait && exit 1; }
    compilers=("${compilers[@]:1}")
  done
}

# compile [-FLAG...] FILE...: starts compiling each file that is newer than its object, one per CPU.
compile() {
  local flags=() file object command
  while [[ $1 == -* ]]; do
    flags+=("$1")
    shift
  done
  for file; do
    object=$WORK/${file##*/}.o
    objects+=("$object")
    [[ $file -nt $object ]] || continue
    command=("$CXX" "${cxxflags[@]}")
    [[ $file != *.c ]] || command=("$CC" "${cflags[@]}")
    wait_for_compilers $(($(nproc) - 1))
    "${command[@]}" "${flags[@]}" -c "$file" -o "$object" &
    compilers+=($!)
  done
}

# link_target NAME: links everything compiled so far with the engine, as $OUT/NAME.
link_target() {
  wait_for_compilers 0
  "$CXX" "${cxxflags[@]}" "${objects[@]}" "$LIB_FUZZING_ENGINE" -lm -o "$OUT/$1"
}
