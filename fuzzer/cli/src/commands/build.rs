//! `kraken build` runs an OSS-Fuzz build script with the environment that it expects.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use kraken_campaign::target::Kind;
use kraken_manager::target_file;
use kraken_manager::usage_error::UsageError;
use kraken_os::text::{printable, shell_word};
use log::warn;

use crate::build::wrapper::kraken_cc;
use crate::outcome::Outcome;

/// The compiler flags that OSS-Fuzz uses with every sanitizer.
const FLAGS: &str = "-O1 -fno-omit-frame-pointer -gline-tables-only -Wno-error=incompatible-function-pointer-types \
    -Wno-error=int-conversion -Wno-error=deprecated-declarations -Wno-error=implicit-function-declaration \
    -Wno-error=implicit-int -Wno-error=unknown-warning-option -Wno-error=vla-cxx-extension \
    -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION";
/// This tells `kraken-cc` to mark the target, which then runs with OSS-Fuzz's options for the sanitizers.
const MARKER: &str = "-DKRAKEN_OSS_FUZZ";
/// The checks of UBSan that end a run on OSS-Fuzz. It has `function` too, but only for C++ on x86.
const UBSAN_CHECKS: &str = "array-bounds,bool,builtin,enum,integer-divide-by-zero,null,object-size,return,\
    returns-nonnull-attribute,shift,signed-integer-overflow,unreachable,vla-bound,vptr";

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Sanitizer {
    Address,
    Undefined,
    /// All the code must be built with it, a C++ library too
    Memory,
    None,
}

impl Sanitizer {
    /// The value of `SANITIZER`, and the flags.
    fn setting(self) -> (&'static str, String) {
        match self {
            Self::Address => ("address", "-fsanitize=address -fsanitize-address-use-after-scope".into()),
            Self::Undefined => {
                let function = if cfg!(target_arch = "aarch64") { "" } else { ",function" };
                let checks = format!("{UBSAN_CHECKS}{function}");
                (
                    "undefined",
                    format!("-fsanitize={checks},unsigned-integer-overflow -fno-sanitize-recover={checks}"),
                )
            }
            Self::Memory => ("memory", "-fsanitize=memory -fsanitize-memory-track-origins".into()),
            Self::None => ("none", String::new()),
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  kraken build build.sh")]
/// The options of `kraken build`.
pub(crate) struct Options {
    /// An OSS-Fuzz build script; it runs in the current folder
    script: PathBuf,
    /// The sanitizer to build with
    #[arg(long, default_value = "address")]
    sanitizer: Sanitizer,
    /// $SRC [default: the script's folder]
    #[arg(long, value_name = "DIR")]
    src: Option<PathBuf>,
    /// $OUT, where the script leaves the targets
    #[arg(short = 'o', long, value_name = "DIR", default_value = "out")]
    out: PathBuf,
    /// $WORK [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
}

/// Makes `path` absolute. Scripts do not quote their variables, so a path that a shell would split is replaced by a
/// link called `name` in the folder `links`.
fn shell_safe_path(path: &Path, links: &Path, name: &str) -> Result<PathBuf> {
    let path = fs::canonicalize(path).with_context(|| format!("cannot use {}", path.display()))?;
    if !path.to_string_lossy().contains([' ', '\t', '\n', '*', '?', '[']) {
        return Ok(path);
    }
    symlink(path, links.join(name))?;
    Ok(links.join(name))
}

/// The flag that selects libc++, which OSS-Fuzz builds against. It is empty if libc++ is not installed.
fn standard_library(cxx: &Path, scratch: &Path) -> Result<&'static str> {
    fs::write(scratch.join("probe.cc"), "#include <string>\nint main() { return std::string().size(); }\n")?;
    let mut probe = Command::new(cxx);
    if probe
        .args(["-stdlib=libc++", "probe.cc"])
        .current_dir(scratch)
        .stderr(Stdio::null())
        .status()?
        .success()
    {
        return Ok("-stdlib=libc++");
    }
    warn!("libc++ is not installed for this clang, so C++ is built against the default library");
    Ok("")
}

/// Runs the script, and lists the targets that it has built.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let name = options.script.display();
    let script = fs::canonicalize(&options.script)
        .map_err(|error| UsageError(anyhow!("cannot read {name}: {error}")))?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let safe_path = |path: &Path, name| shell_safe_path(path, scratch.path(), name);
    let src =
        safe_path(options.src.as_deref().unwrap_or(&script.with_file_name("")), "src").map_err(UsageError)?;
    let work = options.work.clone().unwrap_or_else(|| scratch.path().join("scratch"));
    for folder in [&options.out, &work] {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let compilers = safe_path(&kraken_cc()?.with_file_name(""), "bin")?;
    let cc = compilers.join("kraken-cc");
    let cxx = compilers.join("kraken-cxx");
    let (sanitizer, sanitizer_flags) = options.sanitizer.setting();
    let flags = format!("{FLAGS} {MARKER} {sanitizer_flags} -fsanitize=fuzzer-no-link");
    let cxxflags = format!("{flags} {}", standard_library(&cxx, scratch.path())?);
    let cflags = if sanitizer == "undefined" { format!("{flags} -fno-sanitize=function") } else { flags };

    let mut command = Command::new("bash");
    command.arg("-eu").arg(&script).envs([("CC", cc), ("CXX", cxx), ("SRC", src)]);
    command.envs([("OUT", safe_path(&options.out, "out")?), ("WORK", safe_path(&work, "work")?)]);
    for (variable, flags) in [("CFLAGS", cflags), ("CXXFLAGS", cxxflags)] {
        let user_flags = std::env::var_os(variable).unwrap_or_default();
        command.env(variable, [flags.into(), user_flags].join(OsStr::new(" ")));
    }
    command.envs([
        ("LIB_FUZZING_ENGINE", "-fsanitize=fuzzer"),
        ("LIB_FUZZING_ENGINE_DEPRECATED", "-lFuzzingEngine"),
        ("SANITIZER", sanitizer),
        ("SANITIZER_FLAGS", &sanitizer_flags),
        ("COVERAGE_FLAGS", "-fsanitize=fuzzer-no-link"),
        // Scripts build their libFuzzer harnesses only under this name.
        ("FUZZING_ENGINE", "libfuzzer"),
        ("FUZZING_LANGUAGE", "c++"),
        ("ARCHITECTURE", std::env::consts::ARCH),
    ]);
    // The tools that a build makes and runs often leak.
    if std::env::var_os("ASAN_OPTIONS").is_none() {
        command.env("ASAN_OPTIONS", "detect_leaks=0");
    }
    let status = command.status().context("cannot run bash")?;
    ensure!(status.success(), "{name} failed ({status})");

    let mut targets: Vec<PathBuf> = fs::read_dir(&options.out)?.flatten().map(|entry| entry.path()).collect();
    targets.retain(|path| target_file::open(path).is_ok_and(|target| target.kind == Kind::Harness));
    targets.sort();
    ensure!(!targets.is_empty(), "{name} left no fuzz target in {}", options.out.display());
    eprintln!("To fuzz what it built:");
    targets.iter().for_each(|path| eprintln!("  kraken fuzz {}", printable(&shell_word(path))));
    Ok(Outcome::Clean)
}
