//! Writes harnesses in Rust.

use kraken_targets::facts::GENERATED_SECTION;

use super::api::{Access, Entry, Use};

const AS_TEXT: &str = "let Ok(text) = std::str::from_utf8(data) else { return };";

/// The statements that hand `data` to `entry`, and make these `uses` of the result.
pub(super) fn statements(entry: &Entry, uses: &[&Use]) -> Vec<String> {
    let Entry { call, pattern, .. } = entry;
    let is_changed = uses.iter().any(|one| one.access == Access::Exclusive);
    let binding = pattern.replace("value", if is_changed { "mut value" } else { "value" });
    let mut lines = Vec::from_iter(entry.takes_text.then(|| AS_TEXT.into()));
    lines.push(match *pattern {
        _ if uses.is_empty() => format!("_ = std::hint::black_box({call});"),
        "value" => format!("let {binding} = {call};"),
        _ => format!("let {binding} = {call} else {{ return }};"),
    });
    lines.extend(uses.iter().map(|one| one.statement.clone()));
    lines
}

/// The statements that parse a value of the type at `path`, print it, and do both again.
pub(super) fn round_trip(path: &str) -> Vec<String> {
    vec![
        AS_TEXT.into(),
        format!("let Ok(value) = text.parse::<{path}>() else {{ return }};"),
        "let printed = value.to_string();".into(),
        format!(
            "let Ok(again) = printed.parse::<{path}>() else {{ panic!(\"{{printed:?}} does not parse\") }};"
        ),
        "assert_eq!(again.to_string(), printed);".into(),
    ]
}

/// The whole file of a harness, which is `about` something.
pub(super) fn harness(about: &str, statements: &[String]) -> String {
    format!(
        "//! {about}\n#![no_main]\n\n\
         /// `kraken init` has written this harness, and its findings say so. Remove this mark once you have checked the calls.\n\
         #[used]\n#[link_section = \"{GENERATED_SECTION}\"]\nstatic GENERATED: u8 = 1;\n\n\
         libfuzzer_sys::fuzz_target!(|data: &[u8]| {{\n{}}});\n",
        String::from_iter(statements.iter().map(|statement| format!("    {statement}\n")))
    )
}

/// A trial program that has each of these `bodies` on the line of its number, counted from 1. LLVM puts no counters into a
/// function whose name begins as theirs do, so only the library's edges count.
pub(super) fn trial(bodies: &[String]) -> String {
    let candidates = bodies.iter().enumerate().map(|(index, body)| {
        format!("#[no_mangle] fn __sanitizer_candidate_{index}(data: &[u8]) {{ {body} }}\n")
    });
    let names = String::from_iter((0..bodies.len()).map(|index| format!("__sanitizer_candidate_{index}, ")));
    format!(
        "#![no_main] #![allow(warnings)] {}libfuzzer_sys::fuzz_target!(|input: &[u8]| {{\n\
         let Some((data, number)) = input.split_last_chunk::<2>() else {{ return }};\n\
         let all: &[fn(&[u8])] = &[{names}];\n\
         all[usize::from(u16::from_le_bytes(*number)) % all.len()](data);\n}});\n",
        String::from_iter(candidates)
    )
}
