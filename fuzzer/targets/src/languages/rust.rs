//! Rust, by way of cargo-fuzz's crate.

use super::{PlainRun, Profile, c};
use crate::target_file::sections;

const VALUE_VARIABLE: &str = "RUST_LIBFUZZER_DEBUG_PATH";

pub(super) const PROFILE: Profile = Profile {
    name: "Rust",
    extension: Some(".rs"),
    plain_commands: |PlainRun { name, sanitizers, features, arguments, .. }| {
        let (toolchain, sanitizer) =
            sanitizers.first().map_or(("", "none"), |sanitizer| (" +nightly", sanitizer));
        let features = String::from_iter(features.iter().map(|word| format!(" {word}")));
        // cargo-fuzz takes the inputs before libFuzzer's flags.
        let (flags, inputs): (Vec<&str>, Vec<&str>) =
            arguments.split(' ').partition(|word| word.starts_with('-'));
        format!(
            "cargo install cargo-fuzz\ncargo{toolchain} fuzz run --sanitizer {sanitizer}{features} {name} {} -- {}",
            inputs.join(" "),
            flags.join(" ")
        )
    },
    recognises: |path| sections(path, ".rodata").is_ok_and(|strings| quotes_variable(&strings)),
    // A program that rustc has linked does not export them.
    symbol_section: ".strtab",
    value_variable: Some(VALUE_VARIABLE),
    report_mark: Some(" panicked at "),
    panic_place,
    is_failed_allocation: |line| line.starts_with("memory allocation of ") && line.ends_with(" bytes failed"),
    has_source_checksums: false,
    ..c::PROFILE
};

/// Whether `strings` have the message in which cargo-fuzz's crate quotes its variable. The bare name is in every harness, since
/// the engine has this module.
fn quotes_variable(strings: &[u8]) -> bool {
    let is_quoted = |start: usize| {
        strings[..start].ends_with(b"`") && strings[start + VALUE_VARIABLE.len()..].starts_with(b"`")
    };
    memchr::memmem::find_iter(strings, VALUE_VARIABLE).any(is_quoted)
}

fn panic_place(output: &str) -> Option<&str> {
    let line = output.lines().rfind(|line| line.starts_with("thread '") && line.contains(" panicked at "))?;
    line.split_once(" panicked at ").map(|(_, place)| place)
}
