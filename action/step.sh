#!/usr/bin/env bash
# Runs one step of the GitHub Action in action.yml, whose inputs arrive as the variables INPUT_*.
set -euo pipefail

state=$RUNNER_TEMP/kraken
export PATH=$state/install/bin:$PATH
# In a container job, the checkout belongs to another user than the one who runs the steps.
count=${GIT_CONFIG_COUNT:-0}
export "GIT_CONFIG_KEY_$count=safe.directory" "GIT_CONFIG_VALUE_$count=*" GIT_CONFIG_COUNT=$((count + 1))

# This writes a cache key that changes with the release and with the system that it is built for.
name_release() {
  local hash
  hash=$({
    cat /etc/os-release
    if [[ $INPUT_PACKAGE ]]; then
      cat -- "$INPUT_PACKAGE"
    else
      cd "$GITHUB_ACTION_PATH"
      find . \( -name .git -o -path ./target \) -prune -o -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
    fi
  } | sha256sum)
  echo "key=$(uname -m)-${hash%% *}" >> "$GITHUB_OUTPUT"
}

# This names the campaign after its workflow, its job, its place in a matrix and what it builds. A cache is restored by
# the start of its key, and no hash is the start of another.
name_campaign() {
  local hash workflow=${GITHUB_WORKFLOW_REF-}
  hash=$(printf '%s\0' "${workflow%%@*}" "$GITHUB_JOB" "${MATRIX-}" "$INPUT_SCRIPT" "$INPUT_SANITIZER" | sha256sum)
  echo "name=$GITHUB_JOB-${hash::16}" >> "$GITHUB_OUTPUT"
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
        if ! command -v cargo > /dev/null; then
          echo "::error::Kraken is built with cargo, which this job lacks. Install Rust first, or name a release's package."
          exit 1
        fi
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

has_change() {
  [[ $INPUT_BASE || $GITHUB_EVENT_NAME == pull_request ]]
}

fetch() {
  git fetch --quiet --no-tags --no-recurse-submodules "$@"
}

# This prints the commit without the change. GitHub merges a pull request into the tip of its base branch, but a job may
# have checked out the pull request's own head, which can be from long before that tip.
base_commit() {
  if [[ $INPUT_BASE ]]; then
    git rev-parse --verify --quiet --end-of-options "$INPUT_BASE^{commit}" && return
    if fetch --depth 1 --end-of-options origin "${INPUT_BASE#origin/}" 2> /dev/null; then
      git rev-parse 'FETCH_HEAD^{commit}'
    else
      # A name such as HEAD~1 needs the history.
      fetch --unshallow origin "$(git rev-parse HEAD)" && git rev-parse --verify --end-of-options "$INPUT_BASE^{commit}"
    fi
    return
  fi
  local head depth=()
  head=$(git rev-parse --verify HEAD) || return
  if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
    if [[ $head == "$GITHUB_SHA" ]]; then depth=(--depth 2); else depth=(--unshallow); fi
  fi
  if [[ ${depth[*]} == --unshallow ]] || ! git cat-file -e "$GITHUB_SHA^1" 2> /dev/null; then
    fetch "${depth[@]}" origin "$GITHUB_SHA" || return
  fi
  git merge-base HEAD "$GITHUB_SHA^1"
}

build_into() {
  kraken build --sanitizer "$INPUT_SANITIZER" -o "$1" -- ${INPUT_SCRIPT:+"$INPUT_SCRIPT"}
}

# The base is built in a copy of the workspace, which has what earlier steps have put there and only the submodules that
# the job has checked out. Each variable that names the workspace then names that copy.
build_base() (
  local name workspace=$PWD copy=$state/base-source
  cp -a "$workspace" "$copy" && cd "$copy" || return
  for name in $(compgen -e); do
    if [[ $name != *PWD && ${!name}/ == *"$workspace"[/:\ ]* ]]; then export "$name=${!name//"$workspace"/"$copy"}"; fi
  done
  git -c core.hooksPath=/dev/null checkout --quiet --force --detach "$1" && git submodule --quiet update --recursive &&
    build_into "$state/base-out"
)

# This gives each checked-out submodule its commit in the base, so that --diff sees what has changed in it.
fetch_old_submodules() {
  # shellcheck disable=SC2016
  BASE=$1 git submodule --quiet foreach '
    old=$(git -C "$toplevel" rev-parse --quiet --verify "$BASE:$sm_path") || exit 0
    git cat-file -e "$old" 2> /dev/null || git fetch --quiet --no-tags origin "$old" || true'
}

build() {
  local base
  rm -rf "$state"/{out,base-out,base-source,base-commit,has-change}
  mkdir -p "$state"
  if has_change; then
    touch "$state/has-change"
    if base=$(base_commit); then
      echo "$base" > "$state/base-commit"
      fetch_old_submodules "$base" || true
    fi
    # This comes first, so that the copy has no objects of the change.
    if [[ ! -f $state/base-commit ]] || ! build_base "$base"; then
      rm -rf "$state/base-out"
      echo "::warning::The code without the change cannot be built or found, so old bugs are not told from new ones, and any fails this job."
    fi
  fi
  build_into "$state/out"
}

fuzz() {
  local options=(--time "$INPUT_TIME" --fail-on "$INPUT_FAIL_ON")
  [[ ! -f $state/base-commit ]] || options+=(--diff "$(< "$state/base-commit")")
  if [[ -d $state/base-out ]]; then
    options+=(--base "$state/base-out")
  elif [[ -f $state/has-change ]]; then
    # Without a base, a finding that an earlier attempt left in the cache would pass as known.
    options+=(--fail-on any)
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
  echo "results=$results" >> "$GITHUB_OUTPUT"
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
