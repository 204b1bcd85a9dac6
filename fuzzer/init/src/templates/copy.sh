# shellcheck shell=bash
# The build runs in a copy, and so leaves the source tree as it is.
rm -rf "$WORK/src-copy"
mkdir "$WORK/src-copy"
tar -c --exclude={.git,src-copy,kraken-work,./fuzz/out,'*.o','*.lo'} . | tar -x --no-same-owner -C "$WORK/src-copy"
cd "$WORK/src-copy" || exit
