//! C and C++. Another language's profile has only what differs from this one.

use super::{Owner, Profile};

pub(super) const PROFILE: Profile = Profile {
    name: "C",
    recognises: |_| false,
    symbol_section: ".dynstr",
    script_section: None,
    how_to_instrument: "compile its sources with kraken-cc too, not only link them",
    has_plugin: true,
    has_source_checksums: true,
    start_time: None,
    confined_variables: &[],
    value_variable: None,
    report_mark: None,
    uncaught: |_, _| None,
    panic_place: |_| None,
    requested_stack: |_| None,
    is_sampled_line: |_| false,
    owner: |_, _, _| Owner::AsInC,
    is_hidden: |_| false,
    unescape: str::to_owned,
    site_in_source: |_, _| None,
};
