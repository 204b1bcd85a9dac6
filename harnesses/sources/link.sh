#!/usr/bin/env bash
# link.sh DIR: downloads the pinned crates, and links each into DIR under its name.
# MORE_SOURCES may name the folder of another package, whose crates are added, and replace those of the same name.
set -euo pipefail

for package in "$(dirname "${BASH_SOURCE[0]}")" ${MORE_SOURCES:+"$MORE_SOURCES"}; do
  metadata=$(cargo metadata --quiet --locked --format-version 1 --manifest-path "$package/Cargo.toml")
  while read -r field; do
    folder=${field#*:\"} folder=${folder%/Cargo.toml\"}
    crate=${folder##*/}
    ln -sfn "$folder" "$1/${crate%-[0-9]*.*.*}"
  done < <(grep -o '"manifest_path":"[^"]*"' <<<"$metadata")
done
