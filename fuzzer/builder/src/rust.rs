//! Builds a target of a cargo-fuzz project against Kraken's runtime.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kraken_coverage::COUNTS_EVERY_BLOCK;
use kraken_targets::facts::{Features, features_file};
use kraken_toolchain::{FLAG_SEPARATOR, PATH_FLAGS};
use serde_json::Value;

use crate::rust_cc::c_compilers;
use crate::wrapper::kraken_cc;

/// What cargo-fuzz builds with by default, less its sanitizer. The second flag turns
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

/// The flags that take the plugin's place. A comparison of bytes stays a call, which the runtime sees, and each block has a
/// counter, so that the line tables tell its lines.
const WITHOUT_PLUGIN: [&str; 3] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-max-loads-per-memcmp=0",
    "-Cllvm-args=-sanitizer-coverage-prune-blocks=0",
];

/// The sanitizers that work with the standard library as it is shipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RustSanitizer {
    /// Bad accesses to memory in unsafe code and in C, and leaks
    Address,
    /// The fastest build
    None,
}

/// What to build.
pub struct BuildRequest<'a> {
    /// The folder of the fuzz crate.
    pub folder: &'a Path,
    /// The name of the fuzz target. Without it, all are built.
    pub name: Option<&'a OsStr>,
    /// The features to turn on, as cargo takes them.
    pub features: Option<String>,
    /// Whether to try to load the region pass into rustc.
    pub regions: bool,
    /// The sanitizer to build with.
    pub sanitizer: RustSanitizer,
    /// Whether to hide cargo's progress and all advice.
    pub is_quiet: bool,
}

/// The flags and the environment that add our passes, or only the counters.
struct Passes {
    flags: Vec<String>,
    variables: Vec<(&'static str, &'static str)>,
}

impl Passes {
    /// Lets a stable compiler load a plugin or add a sanitizer, and still refuse unstable code.
    fn allow_unstable_flags(&mut self, version: &str) -> Result<()> {
        const BOOTSTRAP: (&str, &str) = ("RUSTC_BOOTSTRAP", "1");
        if !field(version, "release: ")?.contains("nightly") && !self.variables.contains(&BOOTSTRAP) {
            self.variables.push(BOOTSTRAP);
            self.flags.push("-Zallow-features=".into());
        }
        Ok(())
    }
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

/// The command for `rustc` or `cargo`, which the variable of that name may replace.
pub fn tool(name: &str) -> Command {
    Command::new(std::env::var_os(name.to_uppercase()).unwrap_or(name.into()))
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
    let remedy = format!("install clang-{llvm} and llvm-{llvm}-dev to add regions, tokens and blockers");
    let plugin = output_of(
        Command::new(kraken_cc()?).env("KRAKEN_CLANG", format!("clang-{llvm}")).arg("--kraken-print=plugin"),
    )
    .context(remedy)?;
    let mut passes = Passes {
        flags: vec![
            format!("-Zllvm-plugins={}", plugin.display()),
            "-Cpasses=kraken-tokens kraken-regions kraken-branches sancov-module kraken-gate kraken-flow kraken-saturate"
                .into(),
        ],
        variables: vec![("KRAKEN_NAMED_PASSES", "1")],
    };
    passes.allow_unstable_flags(version)?;
    let scratch = tempfile::tempdir()?;
    std::fs::write(scratch.path().join("trial.rs"), "fn main() { assert!(std::env::args().count() == 7); }")?;
    let mut trial = tool("rustc");
    trial.args(FLAGS).args(&passes.flags).envs(passes.variables.iter().copied()).args([
        "-O",
        "--emit=obj",
        "--out-dir",
    ]);
    output_of(trial.arg(scratch.path()).arg(scratch.path().join("trial.rs"))).context(
        "rustc cannot load the region pass, so there are no regions, tokens or blockers: -v says why",
    )?;
    Ok(passes)
}

/// The flags by which rustc maps paths as these flags of clang's do.
fn path_flags(for_clang: &str) -> impl Iterator<Item = String> {
    let maps = for_clang.split(FLAG_SEPARATOR).filter_map(|flag| flag.strip_prefix("-ffile-prefix-map="));
    // rustc joins paths, where clang joins text.
    maps.map(|map| format!("--remap-path-prefix={map}{}", if map.ends_with('=') { "/" } else { "" }))
}

/// The folder `named`, or else the nearest `fuzz` crate in the current folder or above it.
pub fn find_fuzz_crate(named: Option<PathBuf>) -> Result<PathBuf> {
    let is_crate = |folder: &PathBuf| folder.join("Cargo.toml").is_file();
    if let Some(folder) = named {
        let missing = format!("{} has no Cargo.toml", folder.display());
        return Some(folder).filter(is_crate).context(missing);
    }
    let here = std::env::current_dir()?;
    let found = here.ancestors().map(|folder| folder.join("fuzz")).find(is_crate);
    let found =
        found.context("found no fuzz/Cargo.toml here or further up: make one with `cargo install cargo-fuzz && cargo fuzz init`, or name its folder with --fuzz-dir")?;
    Ok(found.strip_prefix(&here).map_or(found.clone(), PathBuf::from))
}

/// The names of the targets of the fuzz crate in `folder`.
pub fn target_names(folder: &Path) -> Result<Vec<String>> {
    let manifest = folder.join("Cargo.toml").canonicalize()?;
    let metadata = output_of(
        tool("cargo").args(["metadata", "--no-deps", "--format-version=1", "--manifest-path"]).arg(&manifest),
    )?;
    let metadata: Value = serde_json::from_slice(metadata.as_bytes())?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let is_own = |package: &Value| package["manifest_path"].as_str().map(Path::new) == Some(&manifest);
    let targets = items(&metadata["packages"]).filter(is_own).flat_map(|package| items(&package["targets"]));
    Ok(targets
        .filter(|target| target["kind"][0] == "bin")
        .filter_map(|target| Some(target["name"].as_str()?.into()))
        .collect())
}

/// Builds the targets, and returns the paths of their programs. There is at least one.
pub fn build(build: &BuildRequest) -> Result<Vec<PathBuf>> {
    let version = output_of(tool("rustc").arg("-vV"))?.to_string_lossy().into_owned();
    let explain = |error: &anyhow::Error| {
        log::info!("{error}");
        log::debug!("{error:#}");
    };
    let with_plugin = build.regions.then(|| plugin_passes(&version).inspect_err(explain).ok()).flatten();
    let mut passes = with_plugin.unwrap_or_else(|| {
        let mark = format!("-Clink-arg=-Wl,--defsym={COUNTS_EVERY_BLOCK}=1");
        Passes {
            flags: WITHOUT_PLUGIN.map(String::from).into_iter().chain([mark]).collect(),
            variables: Vec::new(),
        }
    });
    if build.sanitizer == RustSanitizer::Address {
        passes.flags.extend(["-Zsanitizer=address", "-Cforce-frame-pointers"].map(String::from));
        passes.allow_unstable_flags(&version)?;
    }
    passes.flags.extend(path_flags(&std::env::var(PATH_FLAGS).unwrap_or_default()));
    let user_flags = std::env::var("RUSTFLAGS").unwrap_or_default();
    let flags: Vec<&str> = FLAGS
        .into_iter()
        .chain(passes.flags.iter().map(String::as_str))
        .chain(user_flags.split_whitespace())
        .collect();

    if !build.is_quiet && !flags.iter().any(|flag| flag.contains("sanitizer=")) {
        log::info!(
            "there is no sanitizer, so bad accesses in unsafe code may go unseen: add --sanitizer address"
        );
    }

    let mut cargo = tool("cargo");
    // Cargo would strip the line tables from a release build whose profile asks for none.
    cargo.env("CARGO_PROFILE_RELEASE_STRIP", "none");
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
    let target =
        target.join(if build.sanitizer == RustSanitizer::Address { "kraken-address" } else { "kraken" });
    cargo.arg("--target-dir").arg(&target).envs(c_compilers(&target, build.sanitizer)?);
    cargo.args(build.features.iter().flat_map(|features| ["--features", features]));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).envs(passes.variables);
    cargo.env("CUSTOM_LIBFUZZER_PATH", output_of(Command::new(kraken_cc()?).arg("--kraken-print=engine"))?);
    let messages = output_of(cargo.env("CUSTOM_LIBFUZZER_STD_CXX", "none").stderr(if build.is_quiet {
        Stdio::piped()
    } else {
        Stdio::inherit()
    }))?;
    let mut programs = Vec::new();
    for message in messages.to_string_lossy().lines().flat_map(serde_json::from_str::<Value>) {
        let Some(program) = message["executable"].as_str().map(PathBuf::from) else { continue };
        let features = message["features"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let chosen =
            build.features.iter().flat_map(|list| list.split([',', ' '])).filter(|name| !name.is_empty());
        let features = Features {
            chosen: chosen.map(String::from).collect(),
            all: features.map(String::from).collect(),
        };
        let file = features_file(&program);
        std::fs::write(&file, serde_json::to_vec(&features)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
        programs.push(program);
    }
    ensure!(!programs.is_empty(), "cargo built no program");
    Ok(programs)
}
