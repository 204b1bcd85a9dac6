#!/usr/bin/env bash
# Runs each check in namespaces of its own: it has only loopback, and all that it starts ends with it.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1-} != --inside ]]; then
  PATH=$(realpath "${CARGO_TARGET_DIR:-target}")/release:$PATH:/usr/sbin
  if ((EUID != 0)); then
    echo "test-cluster: Slurm's daemons need root" >&2
    exit 2
  fi
  (($#)) || set -- slurm kubernetes
  for check; do
    scratch=$(mktemp -d)
    unshare --net --uts --pid --fork --kill-child --mount-proc tests/cluster/run.sh --inside "$check" "$scratch" ||
      { echo "test-cluster: $check has failed; its logs are in $scratch" >&2 && exit 1; }
    rm -rf "$scratch"
    echo "test-cluster: $check has passed"
  done
  exit
fi

ip link set lo up
# Without a second address, the C library takes the machine for one with no IPv4, and resolves no name.
ip address add 127.0.0.2/8 dev lo
hostname localhost
checkout=$PWD
cd "$3"

# Waits for up to three minutes until a command succeeds.
await() {
  local end=$((SECONDS + 180))
  until "$@" > /dev/null 2>&1; do
    ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2 && exit 1; }
    sleep 0.5
  done
}

# shellcheck source=/dev/null
source "$checkout/tests/cluster/$2.sh"
