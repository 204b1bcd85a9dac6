//! Builds a target of a cargo-fuzz project against Kraken's runtime.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::wrapper::kraken_cc;

/// What cargo-fuzz builds with by default, less its sanitizer, which needs a nightly compiler. The second flag turns
/// on `kraken-annotations`.
const FLAGS: [&str; 11] = [
    "--cfg=fuzzing",
    "--cfg=kraken",
    "-Cdebug-assertions",
    "-Coverflow-checks",
    "-Cdebuginfo=line-tables-only",
    "-Ccodegen-units=1",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    // This keeps conditions as branches, which coverage can see.
    "-Cllvm-args=-simplifycfg-branch-fold-threshold=0",
];

/// What to build.
pub(crate) struct BuildRequest<'a> {
    /// The folder of the fuzz crate.
    pub folder: &'a Path,
    /// The name of the fuzz target. Without it, all are built.
    pub name: Option<&'a OsStr>,
    /// The features to turn on, as cargo takes them.
    pub features: Option<String>,
    /// Whether to try to load the region pass into rustc.
    pub regions: bool,
}

/// The flags and the environment that add our passes, or only the counters.
struct Passes {
    flags: Vec<String>,
    variables: Vec<(&'static str, &'static str)>,
}

/// Runs `command`, and returns its standard output. If it fails, the error holds the first error that it printed.
fn output_of(command: &mut Command) -> Result<OsString> {
    let name = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {}", name.display()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let first_error = errors.lines().find(|line| line.contains("error")).unwrap_or_default();
    ensure!(output.status.success(), "{} failed ({}) {first_error}", name.display(), output.status);
    Ok(OsStr::from_bytes(output.stdout.trim_ascii()).into())
}

fn rustc() -> Command {
    Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
}

/// The value after `name` in the output of `rustc -vV`.
fn field<'a>(version: &'a str, name: &str) -> Result<&'a str> {
    version
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .with_context(|| format!("rustc -vV has no {name:?}"))
}

/// Gets Kraken's plugin for the LLVM that is in rustc, and compiles a small program to see that it loads.
fn plugin_passes(version: &str) -> Result<Passes> {
    let llvm = field(version, "LLVM version: ")?.split('.').next().unwrap_or_default();
    let plugin = output_of(
        Command::new(kraken_cc()?).env("KRAKEN_CLANG", format!("clang-{llvm}")).arg("--kraken-print=plugin"),
    )
    .with_context(|| format!("they need clang-{llvm} and llvm-{llvm}-dev, to match rustc"))?;
    let mut passes = Passes {
        flags: vec![
            format!("-Zllvm-plugins={}", plugin.display()),
            "-Cpasses=kraken-tokens kraken-regions kraken-branches sancov-module kraken-gate kraken-flow kraken-saturate"
                .into(),
        ],
        variables: vec![("KRAKEN_NAMED_PASSES", "1")],
    };
    // Loading a plugin is unstable. This lets a stable compiler do it, and still refuse unstable code.
    if !field(version, "release: ")?.contains("nightly") {
        passes.variables.push(("RUSTC_BOOTSTRAP", "1"));
        passes.flags.push("-Zallow-features=".into());
    }
    let scratch = tempfile::tempdir()?;
    std::fs::write(scratch.path().join("trial.rs"), "fn main() { assert!(std::env::args().count() == 7); }")?;
    let mut trial = rustc();
    trial.args(FLAGS).args(&passes.flags).envs(passes.variables.iter().copied()).args([
        "-O",
        "--emit=obj",
        "--out-dir",
    ]);
    output_of(trial.arg(scratch.path()).arg(scratch.path().join("trial.rs")))
        .context("rustc cannot load the region pass")?;
    Ok(passes)
}

/// Builds the targets, and returns the paths of their programs. There is at least one.
pub(crate) fn build(build: &BuildRequest) -> Result<Vec<PathBuf>> {
    let version = output_of(rustc().arg("-vV"))?.to_string_lossy().into_owned();
    let kraken_passes = build.regions.then(|| plugin_passes(&version)).and_then(|passes| {
        passes.inspect_err(|error| log::info!("going on with edges and no regions: {error:#}")).ok()
    });
    let passes = kraken_passes
        .unwrap_or(Passes { flags: vec!["-Cpasses=sancov-module".into()], variables: Vec::new() });
    let user_flags = std::env::var("RUSTFLAGS").unwrap_or_default();
    let flags: Vec<&str> = FLAGS
        .into_iter()
        .chain(passes.flags.iter().map(String::as_str))
        .chain(user_flags.split_whitespace())
        .collect();

    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // With `--target`, build scripts and macros are left uninstrumented.
    cargo.args([
        "build",
        "--release",
        "--message-format=json-render-diagnostics",
        "--target",
        field(&version, "host: ")?,
    ]);
    cargo.arg("--manifest-path").arg(build.folder.join("Cargo.toml"));
    match build.name {
        Some(name) => cargo.arg("--bin").arg(name),
        None => cargo.arg("--bins"),
    };
    // The build has a folder of its own, so that it and cargo-fuzz's do not undo each other.
    let target =
        std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| build.folder.join("target"), PathBuf::from);
    cargo.arg("--target-dir").arg(target.join("kraken"));
    cargo.args(build.features.iter().flat_map(|features| ["--features", features]));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).envs(passes.variables);
    cargo.env("CUSTOM_LIBFUZZER_PATH", output_of(Command::new(kraken_cc()?).arg("--kraken-print=engine"))?);
    let messages = output_of(cargo.env("CUSTOM_LIBFUZZER_STD_CXX", "none").stderr(Stdio::inherit()))?;
    let program = |line: &str| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.into());
    let programs: Vec<PathBuf> = messages.to_string_lossy().lines().filter_map(program).collect();
    ensure!(!programs.is_empty(), "cargo built no program");
    Ok(programs)
}
