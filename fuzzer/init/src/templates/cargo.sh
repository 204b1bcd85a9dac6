# shellcheck shell=bash
for manifest in fuzz/Cargo.toml fuzz/*/Cargo.toml; do
  crate=$(dirname "$manifest")
  grep -qs 'libfuzzer-sys' "$manifest" || continue
  cargo fuzz build --release --debug-assertions --fuzz-dir "$crate"
  for name in $(cargo fuzz list --fuzz-dir "$crate"); do
    # A target that needs a feature is not built.
    for program in "${CARGO_TARGET_DIR:-$crate/target}"/*/release/"$name"; do
      [ ! -e "$program" ] || cp "$program" "$OUT/"
    done
  done
done
