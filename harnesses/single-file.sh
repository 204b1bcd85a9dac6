#!/usr/bin/env bash
# The recipe for a harness that is one file: single-file.sh FILE NAME.
set -eu
# shellcheck source=SCRIPTDIR/recipe.sh
source "$(dirname "${BASH_SOURCE[0]}")/recipe.sh"

# The file may include its neighbours, so its own age does not show whether the object is current.
rm -f "$WORK"/*.o
compile "$1"
link_target "$2"
