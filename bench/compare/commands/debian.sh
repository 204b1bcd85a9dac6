# shellcheck shell=bash
# Gets the sources of the `programs` suite: upstream's releases, as Debian 12 has them, without Debian's patches.

# unpack PACKAGE VERSION FOLDER: downloads a release once, from the machine's own mirrors, and unpacks it into FOLDER.
unpack() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/kraken-debian-sources mirror
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$cache/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$cache/lists" -o "Dir::Cache=$cache")
  if ! compgen -G "$cache/$1_$2.orig.tar.?z" >/dev/null; then
    mkdir -p "$cache/lists/partial"
    # shellcheck disable=SC2016 # The dollar is apt's.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main" >"$cache/sources.list"
    (cd "$cache" && "${apt[@]}" update && "${apt[@]}" source --tar-only "$1") >&2
  fi
  mkdir -p "$3"
  tar -xf "$cache/$1_$2".orig.tar.?z -C "$3" --strip-components=1
}

# link_program NAME [FLAG...]: links everything that recipe.sh has compiled, as $OUT/NAME.
# shellcheck disable=SC2154 # recipe.sh sets the lists.
link_program() {
  wait_for_compilers 0
  "$CC" "${cflags[@]}" "${objects[@]}" "${@:2}" -lm -o "$OUT/$1"
}
