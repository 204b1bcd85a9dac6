#!/bin/sh
# rustdoc's JSON is unstable. Allowing that for rustdoc alone keeps cargo from building everything again.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Z unstable-options --output-format json
