#!/usr/bin/env bash
# link.sh DIR: downloads the pinned crates, and links each into DIR under its name.
set -euo pipefail

manifest=$(dirname "${BASH_SOURCE[0]}")/Cargo.toml
metadata=$(cargo metadata --quiet --locked --format-version 1 --manifest-path "$manifest")
while [[ $metadata =~ \"manifest_path\":\"([^\"]*)/Cargo.toml\"(.*) ]]; do
  folder=${BASH_REMATCH[1]} metadata=${BASH_REMATCH[2]}
  crate=${folder##*/}
  ln -sfn "$folder" "$1/${crate%-[0-9]*.*.*}"
done
