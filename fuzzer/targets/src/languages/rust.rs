//! Rust, by way of cargo-fuzz's crate.

use super::{Profile, c};
use crate::target_file::{has_text, sections};

const VALUE_VARIABLE: &str = "RUST_LIBFUZZER_DEBUG_PATH";

pub(super) const PROFILE: Profile = Profile {
    name: "Rust",
    recognises: |path| sections(path, ".rodata").is_ok_and(|strings| has_text(&strings, VALUE_VARIABLE)),
    // A program that rustc has linked does not export them.
    symbol_section: ".strtab",
    value_variable: Some(VALUE_VARIABLE),
    report_mark: Some(" panicked at "),
    panic_place,
    has_source_checksums: false,
    ..c::PROFILE
};

fn panic_place(output: &str) -> Option<&str> {
    let line = output.lines().rfind(|line| line.starts_with("thread '") && line.contains(" panicked at "))?;
    line.split_once(" panicked at ").map(|(_, place)| place)
}
