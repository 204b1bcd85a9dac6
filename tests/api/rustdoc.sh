#!/bin/sh
# rustdoc's JSON is unstable. Allowing that for rustdoc alone keeps cargo from building everything again.
# Hidden items are included, since rustdoc would otherwise leave out what is re-exported from a hidden module.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Z unstable-options --output-format json --document-hidden-items
