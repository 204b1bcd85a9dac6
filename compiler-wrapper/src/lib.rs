//! `kraken-cc` and `kraken-cxx`: clang, with Kraken's instrumentation and runtime added.
//!
//! Its items are public for those two programs only. They are not a stable API.

mod additions;
mod afl;
mod assets;
mod enforced;
mod gcc;
mod intent;
mod libfuzzer;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use additions::additions;
use anyhow::{Context, Result, bail, ensure};
use enforced::Enforced;
use intent::{Intent, without_end_of_options};
use kraken_toolchain::{Toolchain, output_of, packages};

/// Which of clang's two drivers to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// `clang`.
    C,
    /// `clang++`.
    Cxx,
}

/// Becomes clang, with this process's arguments, or answers `--kraken-print`.
pub fn run(language: Language) -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let part = arguments.first().and_then(|first| first.to_str()?.strip_prefix("--kraken-print="));
    let Err(error) = part.map_or_else(|| become_clang(language, &arguments), print_path) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("{}: error: {error:#}", if language == Language::C { "kraken-cc" } else { "kraken-cxx" });
    ExitCode::FAILURE
}

fn toolchain() -> Result<Toolchain> {
    let Some(clang) = env::var_os("KRAKEN_CLANG") else {
        let missing =
            || format!("install {}, or name another clang in KRAKEN_CLANG", packages(assets::llvm_major()));
        return assets::default_toolchain().or_else(|| Toolchain::find().ok()).with_context(missing);
    };
    let major = clang.to_str().and_then(|name| name.strip_prefix("clang-"));
    let advice = major.map(|major| format!(", or install {}", packages(major))).unwrap_or_default();
    Toolchain::of(&clang).with_context(|| format!("correct KRAKEN_CLANG{advice}"))
}

/// Clang's lines come first, since build systems take the first version that they see.
fn print_version(clang: &Path, toolchain: &Toolchain) -> Result<()> {
    let theirs = output_of(Command::new(clang).arg("--version"))?;
    let ours = env!("CARGO_PKG_VERSION");
    let built_for = assets::LLVM_VERSION;
    let running = toolchain.version()?;
    Ok(writeln!(
        stdout(),
        "{theirs}\nkraken-cc {ours}, built for clang {built_for}, running clang {running}"
    )?)
}

/// For builds that do not go through the wrapper.
fn print_path(part: &str) -> Result<()> {
    let path = match part {
        "engine" => assets::runtime()?,
        "plugin" => assets::plugin(&toolchain()?)?,
        "shim" => assets::shim()?,
        _ => bail!("--kraken-print takes engine, plugin or shim, not {part:?}"),
    };
    Ok(stdout().write_all(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat())?)
}

/// It returns only if it fails, or is asked for its version.
fn become_clang(language: Language, arguments: &[OsString]) -> Result<()> {
    let toolchain = toolchain()?;
    let clang = toolchain.bin.join(if language == Language::C { "clang" } else { "clang++" });
    // Kraken's own questions are about clang.
    let gcc =
        env::var_os("KRAKEN_GCC").filter(|gcc| !gcc.is_empty() && arguments != ["-print-prog-name=clang"]);
    if arguments == ["--version"] && gcc.is_none() {
        return print_version(&clang, &toolchain);
    }
    let rule = env::var_os("KRAKEN_REGION_RULE").unwrap_or_else(|| "sese".into());
    ensure!(
        rule == "sese" || rule == "dense" || rule == "none",
        "KRAKEN_REGION_RULE must be sese, dense or none, not {}",
        rule.display()
    );

    let own_engine = |argument: &OsString| {
        argument
            .as_bytes()
            .strip_prefix(b"--kraken-engine=")
            .map(|path| PathBuf::from(OsStr::from_bytes(path)))
    };
    let engine = arguments.iter().filter_map(own_engine).next_back();
    let variables = afl::Variables::of(env::vars_os());
    let from_variables = ["--start-no-unused-arguments"].iter().chain(&variables.flags);
    let from_variables = from_variables.chain(&["--end-no-unused-arguments"]).map(OsString::from);
    let from_user = arguments.iter().filter(|argument| own_engine(argument).is_none()).cloned();
    // Clang takes some flags, such as `-cc1`, only in the first place.
    let from_variables = from_variables.filter(|_| !variables.flags.is_empty());
    let mut arguments = without_end_of_options(from_variables.chain(from_user).collect());
    if let Some(enforced) = Enforced::from_environment() {
        arguments = enforced.apply(arguments);
    }
    let arguments = &libfuzzer::replace_archives(arguments);
    let intent = Intent::of(arguments);
    if !variables.ignored.is_empty() && !intent.is_compiler_test {
        eprintln!(
            "kraken-cc: these have no effect (AFL_QUIET=1 hides this): {}",
            variables.ignored.join(", ")
        );
    }
    if let Some(gcc) = gcc {
        return gcc::become_gcc(gcc.as_ref(), language, &toolchain, arguments, &intent, engine.as_deref());
    }
    let links = !intent.stops_early && has_link_phase(&clang, arguments);
    let additions = additions(&toolchain, &intent, links, language, engine.as_deref())?;
    // Ours come last, so that they can undo the user's `-fsanitize=fuzzer` wherever that stands.
    let mut command = Command::new(&clang);
    // The plugin reads this variable, since it cannot have options of its own.
    command.env("KRAKEN_BUILD_WORDS", intent.build_words().join(" "));
    command
        .args(arguments)
        .arg("--start-no-unused-arguments")
        .args(additions)
        .arg("--end-no-unused-arguments");
    Err(command.exec()).with_context(|| format!("cannot run {}", clang.display()))
}

/// Clang knows best: there may be no input, or only a header to precompile.
fn has_link_phase(clang: &Path, arguments: &[OsString]) -> bool {
    let phases = Command::new(clang).arg("-ccc-print-phases").args(arguments).stdin(Stdio::null()).output();
    phases.is_ok_and(|phases| String::from_utf8_lossy(&phases.stderr).contains(": linker, {"))
}
