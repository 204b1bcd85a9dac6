//! `kraken-cc` and `kraken-cxx`: clang, with Kraken's instrumentation and runtime added.
//!
//! Its items are public for those two programs only. They are not a stable API.

mod afl;
mod assets;
mod intent;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use intent::Intent;
use kraken_toolchain::{Toolchain, output_of, packages};
use libafl_cc::{ClangWrapper, CompilerWrapper, ToolWrapper};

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
    let (theirs, ours) = (output_of(Command::new(clang).arg("--version"))?, env!("CARGO_PKG_VERSION"));
    let (built_for, running) = (assets::LLVM_VERSION, toolchain.version()?);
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
    if arguments == ["--version"] {
        return print_version(&clang, &toolchain);
    }
    let rule = env::var_os("KRAKEN_REGION_RULE").unwrap_or_else(|| "sese".into());
    ensure!(
        rule == "sese" || rule == "dense",
        "KRAKEN_REGION_RULE must be sese or dense, not {}",
        rule.display()
    );

    let own_engine = |argument: &OsString| {
        argument
            .as_bytes()
            .strip_prefix(b"--kraken-engine=")
            .map(|path| PathBuf::from(OsStr::from_bytes(path)))
    };
    let engine = arguments.iter().filter_map(own_engine).next_back();
    let arguments: &[OsString] =
        &Vec::from_iter(arguments.iter().filter(|argument| own_engine(argument).is_none()).cloned());
    let intent = Intent::of(arguments);
    let links = !intent.stops_early && has_link_phase(&clang, arguments);
    let additions = additions(&toolchain, &intent, links, engine.as_deref())?;
    // Ours come last, so that they can undo the user's `-fsanitize=fuzzer` wherever that stands.
    let mut command = Command::new(&clang);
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

/// The arguments to add. `ClangWrapper` assembles them, but never parses the user's: it would add `-O3`
/// and mistake several kinds of command for links.
fn additions(
    toolchain: &Toolchain,
    intent: &Intent,
    links: bool,
    engine: Option<&Path>,
) -> Result<Vec<String>> {
    let text =
        |path: PathBuf| path.into_os_string().into_string().map_err(|path| anyhow!("{path:?} is not UTF-8"));
    let links_program = links && !intent.shared && !intent.relocatable;
    let mut wrapper = ClangWrapper::new();
    wrapper.linking(links_program).add_arg("-fno-sanitize=fuzzer");
    if !intent.uninstrumented {
        // Clang's own flag also keeps `memcmp` a call, and branches from becoming selects.
        wrapper.add_args(&["-fsanitize=fuzzer-no-link", "-fno-sanitize-coverage=indirect-calls,stack-depth"]);
        wrapper.add_arg(format!("-fpass-plugin={}", text(assets::plugin(toolchain)?)?));
    }
    // A sanitizer follows them for the stack of each allocation, by which leaks are told apart.
    if !intent.sanitizers.is_empty() && !intent.omits_frame_pointers {
        wrapper.add_arg("-fno-omit-frame-pointer");
    }
    if !intent.uninstrumented && !intent.for_libfuzzer {
        wrapper.add_args(&afl::definitions());
    }
    // A sanitizer runtime prints a target's stack when it crashes. Other programs must behave as usual.
    if links && intent.sanitizers.is_empty() && !(links_program && intent.engine) {
        wrapper.add_arg("-fno-sanitize-link-runtime");
    }
    if links && intent.shared {
        // The hooks are in the program that loads the library, which keeps pointers into it.
        wrapper.add_arg("-Wl,-z,undefs,-z,nodelete");
    }
    if links_program {
        wrapper.add_link_args(&["-x", "none"]);
        wrapper
            .add_link_arg("-Wl,--export-dynamic-symbol=__kraken_*,--export-dynamic-symbol=__sanitizer_cov_*");
    }
    if links_program && intent.engine {
        // The harness may be in an archive, which the linker has passed by the time it reaches ours. Ours has
        // the shim too.
        let runtime = assets::runtime()?;
        toolchain.check_runtimes()?;
        if let Some(library) = engine {
            wrapper.add_link_arg(text(assets::engine(toolchain, library)?)?);
        }
        wrapper.add_link_args(&[
            "-Wl,--undefined=LLVMFuzzerTestOneInput",
            "-L",
            &text(runtime.with_file_name(""))?,
        ]);
        wrapper.add_link_arg(text(runtime)?);
    } else if links_program {
        // The fork server must see every exit, to hand over the coverage.
        wrapper.add_link_args(&["-Wl,--wrap=_exit,--wrap=_Exit", &text(assets::shim()?)?]);
    }
    let command = wrapper.command().map_err(|error| anyhow!("{error:?}"))?;
    Ok(command.into_iter().skip(1).collect())
}
