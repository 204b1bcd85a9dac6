#!/usr/bin/env bash
# Runs one step of the GitHub Action in action.yml, whose inputs arrive as the variables INPUT_*.
set -euo pipefail

state=$RUNNER_TEMP/kraken
export PATH=$state/install/bin:$PATH

# This writes a cache key that changes with the release and with the system that it is built for.
name_release() {
  local hash
  hash=$({
    cat /etc/os-release
    if [[ $INPUT_PACKAGE ]]; then
      cat -- "$INPUT_PACKAGE"
    else
      cd "$GITHUB_ACTION_PATH"
      find Cargo.toml Cargo.lock fuzzer region-pass -type f -print0 | LC_ALL=C sort -z | xargs -0 cat
    fi
  } | sha256sum)
  echo "key=$(uname -m)-${hash%% *}" >> "$GITHUB_OUTPUT"
}

install() {
  local packages=(clang-19 llvm-19-dev libclang-rt-19-dev)
  if ! dpkg --status "${packages[@]}" &> /dev/null; then
    local sudo=()
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update
    "${sudo[@]}" apt-get install -y "${packages[@]}"
  fi
  if [[ ! -x $state/install/bin/kraken ]]; then
    mkdir -p "$state/install"
    case $INPUT_PACKAGE in
      "")
        (
          cd "$GITHUB_ACTION_PATH"
          LLVM_CONFIG=llvm-config-19 cargo build --locked --release --target-dir "$state/target" -p kraken-fuzz -p kraken-cc
        )
        command install -D -t "$state/install/bin" "$state"/target/release/kraken{,-cc,-cxx}
        ;;
      *.deb) dpkg-deb --fsys-tarfile "$INPUT_PACKAGE" | tar -x -C "$state/install" --strip-components 2 ;;
      *) tar -xf "$INPUT_PACKAGE" -C "$state/install" --strip-components 1 ;;
    esac
  fi
  echo "$state/install/bin" >> "$GITHUB_PATH"
  kraken --version
}

# This prints the commit without the change, if there is a change. A pull request is checked out merged into that commit.
base_commit() {
  if [[ $INPUT_BASE ]]; then
    git rev-parse --verify --quiet --end-of-options "$INPUT_BASE^{commit}" && return
    git fetch --quiet --no-tags --depth 1 --end-of-options origin "${INPUT_BASE#origin/}" && git rev-parse 'FETCH_HEAD^{commit}'
  elif [[ $GITHUB_EVENT_NAME == pull_request ]]; then
    git rev-parse --verify --quiet "$GITHUB_SHA^1" && return
    git fetch --quiet --no-tags --depth 2 origin "$GITHUB_SHA" && git rev-parse --verify "$GITHUB_SHA^1"
  fi
}

build_into() {
  kraken build --sanitizer "$INPUT_SANITIZER" -o "$1" -- ${INPUT_SCRIPT:+"$INPUT_SCRIPT"}
}

build() {
  local base
  rm -rf "$state"/{out,base-out,base-source,base-commit}
  mkdir -p "$state"
  base=$(base_commit)
  build_into "$state/out"
  [[ $base ]] || return 0
  echo "$base" > "$state/base-commit"
  git worktree add --quiet --force --detach "$state/base-source" "$base"
  if ! (cd "$state/base-source" && git submodule --quiet update --init --recursive && build_into "$state/base-out"); then
    rm -rf "$state/base-out"
    echo "::warning::The code without the change cannot be built, so old bugs are not told from new ones, and any fails this job."
  fi
}

fuzz() {
  local options=(--time "$INPUT_TIME" --fail-on "$INPUT_FAIL_ON")
  if [[ -f $state/base-commit ]]; then
    options+=(--diff "$(< "$state/base-commit")")
    # Without a base, a finding that an earlier attempt left in the cache would pass as known.
    if [[ -d $state/base-out ]]; then options+=(--base "$state/base-out"); else options+=(--fail-on any); fi
  fi
  kraken fuzz "$state/out" -o "$state/work" "${options[@]}"
}

# A repository counts as public unless it is known to be private.
may_cache_findings() {
  local choice=${INPUT_CACHE_FINDINGS:-${REPOSITORY_IS_PRIVATE-}}
  [[ ${choice,,} == true ]]
}

# The work folder is cached only if this gets to its end.
prepare_cache() {
  may_cache_findings || kraken findings "$state/work" --drop-inputs
  echo cacheable=true >> "$GITHUB_OUTPUT"
}

report() {
  local results=$state/results
  # The corpus is worth keeping even if a report cannot be made.
  trap prepare_cache EXIT
  rm -rf "$results"
  mkdir "$results"
  kraken findings "$state/work" --sarif > "$results/findings.sarif"
  kraken findings "$state/work" --export "$results/inputs"
  kraken report "$state/work" -o "$results/report.html"
  # The summary is as public as the cache, and would show a Rust input as its value.
  may_cache_findings || find "$state/work" -path '*/findings/*' -name value.txt -delete
  {
    [[ ! -f $state/base-commit ]] || kraken report "$state/work" --diff "$(< "$state/base-commit")" --markdown
    printf '\n### The campaign\n\n'
    # An indented block shows any text as it is.
    { kraken status "$state/work" && echo && kraken findings "$state/work" 2>&1; } | sed 's/^/    /'
  } > "$results/summary.md"
  cat "$results/summary.md" >> "$GITHUB_STEP_SUMMARY"
}

"${1//-/_}"
