//! Runs gcc in the place of clang, for code that only gcc can build. `KRAKEN_GCC` names it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kraken_toolchain::Toolchain;

use crate::additions::{definitions, link_arguments};
use crate::intent::Intent;
use crate::{Language, assets};

/// gcc's own coverage, which `shim/gcc/blocks.c` counts. The comparisons of the C library must stay calls, which the shim sees.
const INSTRUMENTATION: [&str; 7] = [
    "-fsanitize-coverage=trace-pc,trace-cmp",
    "-fno-builtin-memcmp",
    "-fno-builtin-bcmp",
    "-fno-builtin-strcmp",
    "-fno-builtin-strncmp",
    "-fno-builtin-strcasecmp",
    "-fno-builtin-strncasecmp",
];
/// The flags of OSS-Fuzz and of the wrapper itself that gcc does not know, and that it can do without.
const ONLY_FOR_CLANG: [&str; 9] = [
    "--start-no-unused-arguments",
    "--end-no-unused-arguments",
    "-stdlib=libc++",
    "-fno-sanitize-link-runtime",
    "-Wno-error=incompatible-function-pointer-types",
    "-Wno-error=unknown-warning-option",
    "-Wno-error=vla-cxx-extension",
    "-Qunused-arguments",
    "-fcolor-diagnostics",
];
/// The same for the names in `-fsanitize`.
const UNKNOWN_CHECKS: [&str; 4] = ["fuzzer", "fuzzer-no-link", "function", "unsigned-integer-overflow"];

/// What gcc is given for one of clang's arguments.
fn translate(argument: &OsString) -> Option<OsString> {
    let text = argument.to_str().unwrap_or_default();
    match text.split_once('=') {
        _ if ONLY_FOR_CLANG.contains(&text) => None,
        _ if text == "-gline-tables-only" => Some("-g1".into()),
        Some((flag @ ("-fsanitize" | "-fno-sanitize" | "-fno-sanitize-recover"), names)) => {
            let known = Vec::from_iter(names.split(',').filter(|name| !UNKNOWN_CHECKS.contains(name)));
            (!known.is_empty())
                .then(|| format!("{flag}={}", known.join(",").replace("array-bounds", "bounds")).into())
        }
        _ => Some(argument.clone()),
    }
}

/// The driver for `language` that belongs to `gcc`.
fn driver(gcc: &Path, language: Language) -> PathBuf {
    let name = gcc.file_name().unwrap_or_default().to_string_lossy();
    match name.rsplit_once("gcc").filter(|_| language == Language::Cxx) {
        Some((before, after)) => gcc.with_file_name(format!("{before}g++{after}")),
        None => gcc.into(),
    }
}

/// Whether `driver` would link, which it does not without an input.
fn has_link_phase(driver: &Path, arguments: &[OsString]) -> bool {
    let plan = Command::new(driver).arg("-###").args(arguments).stdin(Stdio::null()).output();
    plan.is_ok_and(|plan| String::from_utf8_lossy(&plan.stderr).contains("/collect2 "))
}

/// Becomes `gcc`, with clang's `arguments` and their `intent`. It returns only if it fails.
pub(crate) fn become_gcc(
    gcc: &Path,
    language: Language,
    toolchain: &Toolchain,
    arguments: &[OsString],
    intent: &Intent,
    engine: Option<&Path>,
) -> Result<()> {
    ensure!(!intent.sanitizers.contains("memory"), "gcc has no MemorySanitizer: unset KRAKEN_GCC");
    let driver = driver(gcc, language);
    let arguments = Vec::from_iter(arguments.iter().filter_map(translate));
    let mut added = Vec::new();
    if !intent.uninstrumented {
        added.extend(INSTRUMENTATION.map(String::from).into_iter().chain(definitions(intent)));
    }
    if !intent.sanitizers.is_empty() && !intent.omits_frame_pointers {
        added.push("-fno-omit-frame-pointer".into());
    }
    let mut command = Command::new(&driver);
    if !intent.stops_early && has_link_phase(&driver, &arguments) {
        added.extend(link_arguments(toolchain, intent, language, engine)?);
        if !intent.shared && !intent.relocatable {
            // The runtimes then lie in the program, as clang's do.
            added.extend(
                ["-static-libasan", "-static-libubsan", "-static-libtsan", "-static-liblsan"]
                    .map(String::from),
            );
            command.arg(assets::build_words(&intent.build_words())?);
        }
    }
    command.args(arguments).args(added.iter().filter_map(|word| translate(&word.into())));
    Err(command.exec()).with_context(|| format!("cannot run {}, which KRAKEN_GCC names", driver.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clangs_own_flags_are_translated_or_left_out() {
        for (flag, expected) in [
            ("-fsanitize=fuzzer", None),
            ("-fsanitize=address,fuzzer-no-link", Some("-fsanitize=address")),
            ("-fno-sanitize-recover=array-bounds,function", Some("-fno-sanitize-recover=bounds")),
            ("-gline-tables-only", Some("-g1")),
            ("-stdlib=libc++", None),
            ("-DA=fuzzer", Some("-DA=fuzzer")),
        ] {
            assert_eq!(translate(&flag.into()), expected.map(OsString::from), "{flag}");
        }
    }

    #[test]
    fn the_driver_for_cxx_lies_beside_that_for_c() {
        assert_eq!(
            driver("/gcc/bin/x86_64-gcc-14".as_ref(), Language::Cxx),
            Path::new("/gcc/bin/x86_64-g++-14")
        );
        assert_eq!(driver("gcc".as_ref(), Language::C), Path::new("gcc"));
    }
}
