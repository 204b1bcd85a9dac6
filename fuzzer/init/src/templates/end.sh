# shellcheck shell=bash
# Each target gets the seeds and the dictionary of its name.
for seeds in fuzz/seeds/*; do
  name=$(basename "$seeds")
  [ ! -e "$OUT/$name" ] || zip -qjr --filesync "$OUT/${name}_seed_corpus.zip" "$seeds"
done
for dictionary in fuzz/dictionaries/*.dict; do
  [ ! -e "$OUT/$(basename "$dictionary" .dict)" ] || cp "$dictionary" "$OUT/"
done
