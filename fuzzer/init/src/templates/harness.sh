# shellcheck shell=bash disable=SC2086,SC2154
# harness NAME SOURCE...: builds one target.
harness() {
  local source objects=()
  for source in "${@:2}"; do
    objects+=("$WORK/$1-${#objects[@]}.o")
    case $source in
      *.c) $CC $CFLAGS "${flags[@]}" -c "$source" -o "${objects[-1]}" ;;
      *) $CXX $CXXFLAGS "${flags[@]}" -c "$source" -o "${objects[-1]}" ;;
    esac
  done
  $CXX $CXXFLAGS "${objects[@]}" "${libraries[@]}" $LIB_FUZZING_ENGINE -o "$OUT/$1"
}
