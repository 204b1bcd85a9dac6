#!/usr/bin/env bash
# A reader and editor of the Exif data in JPEG files.
set -eu
# shellcheck source=SCRIPTDIR/../../../../harnesses/recipe.sh
source ../../../../harnesses/recipe.sh
# shellcheck source=SCRIPTDIR/../debian.sh
source ../debian.sh

unpack jhead 3.06.0.1 "$WORK/jhead"
compile -w "$WORK"/jhead/{jhead,jpgfile,jpgqguess,paths,exif,iptc,gpsinfo,makernote}.c
link_program jhead
