//! Builds a target of a cargo-fuzz project against Kraken's runtime.

use std::collections::{BTreeMap, BTreeSet};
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

/// What cargo-fuzz always builds with. The second flag turns on `kraken-annotations`.
const FLAGS: [&str; 10] = [
    "--cfg=fuzzing",
    "--cfg=kraken",
    "-Cdebuginfo=line-tables-only",
    "-Ccodegen-units=1",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Cllvm-args=-sanitizer-coverage-stack-depth",
    // This keeps conditions as branches, which coverage can see.
    "-Cllvm-args=-simplifycfg-branch-fold-threshold=0",
];
/// The checks that `-O` leaves out.
const ASSERTIONS: [&str; 2] = ["-Cdebug-assertions", "-Coverflow-checks"];
/// In a build without a sanitizer, this lets `glue/allocator.c` see the size of each allocation.
const WATCH_ALLOCATIONS: &str =
    "-Clink-arg=-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign";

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

/// The names of a fuzz crate's targets, each with its `required-features`.
pub type FuzzTargets = BTreeMap<String, BTreeSet<String>>;

/// What to build.
pub struct BuildRequest<'a> {
    /// The folder of the fuzz crate.
    pub folder: &'a Path,
    /// The targets to build, each with the further features that it requires.
    pub targets: &'a FuzzTargets,
    /// What the user has chosen. [`Features::all`] is not read.
    pub features: &'a Features,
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

/// The targets of the fuzz crate in `folder`.
pub fn targets_in(folder: &Path) -> Result<FuzzTargets> {
    let manifest = folder.join("Cargo.toml").canonicalize()?;
    let metadata = output_of(
        tool("cargo").args(["metadata", "--no-deps", "--format-version=1", "--manifest-path"]).arg(&manifest),
    )?;
    let metadata: Value = serde_json::from_slice(metadata.as_bytes())?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let is_own = |package: &Value| package["manifest_path"].as_str().map(Path::new) == Some(&manifest);
    let targets = items(&metadata["packages"]).filter(is_own).flat_map(|package| items(&package["targets"]));
    let text = |value: &Value| value.as_str().map(String::from);
    let entry = |target: Value| {
        Some((
            text(&target["name"])?,
            items(&target["required-features"]).filter_map(|name| text(&name)).collect(),
        ))
    };
    Ok(targets.filter(|target| target["kind"][0] == "bin").filter_map(entry).collect())
}

/// The flags and the variables with which rustc is to build, but for the user's own.
fn passes_for(build: &BuildRequest, version: &str) -> Result<Passes> {
    let explain = |error: &anyhow::Error| {
        log::info!("{error}");
        log::debug!("{error:#}");
    };
    let with_plugin = build.regions.then(|| plugin_passes(version).inspect_err(explain).ok()).flatten();
    let mut passes = with_plugin.unwrap_or_else(|| {
        let mark = format!("-Clink-arg=-Wl,--defsym={COUNTS_EVERY_BLOCK}=1");
        Passes {
            flags: WITHOUT_PLUGIN.map(String::from).into_iter().chain([mark]).collect(),
            variables: Vec::new(),
        }
    });
    if build.sanitizer == RustSanitizer::Address {
        passes.flags.extend(["-Zsanitizer=address", "-Cforce-frame-pointers"].map(String::from));
        passes.allow_unstable_flags(version)?;
    } else {
        passes.flags.push(WATCH_ALLOCATIONS.into());
    }
    if !build.features.flags.contains(Features::WITHOUT_ASSERTIONS) {
        passes.flags.extend(ASSERTIONS.map(String::from));
    }
    passes.flags.extend(path_flags(&std::env::var(PATH_FLAGS).unwrap_or_default()));
    Ok(passes)
}

/// Builds the targets, and returns the paths of their programs. There is at least one.
pub fn build(build: &BuildRequest) -> Result<Vec<PathBuf>> {
    let version = output_of(tool("rustc").arg("-vV"))?.to_string_lossy().into_owned();
    let passes = passes_for(build, &version)?;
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

    let is_address = build.sanitizer == RustSanitizer::Address;
    let has_assertions = !build.features.flags.contains(Features::WITHOUT_ASSERTIONS);
    // Each kind of build has a folder of its own, so that they and cargo-fuzz's do not undo each other.
    let kind = ["kraken", if is_address { "-address" } else { "" }, if has_assertions { "" } else { "-O" }];
    let target =
        std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| build.folder.join("target"), PathBuf::from);
    let target = target.join(kind.concat());
    let engine = output_of(Command::new(kraken_cc()?).arg("--kraken-print=engine"))?;

    // A feature that one target requires may change what another finds.
    let mut by_features = BTreeMap::<_, Vec<&String>>::new();
    for (name, required) in build.targets {
        by_features.entry(&build.features.chosen | required).or_default().push(name);
    }
    let mut by_features = Vec::from_iter(by_features);
    by_features.sort_by_key(|(chosen, _)| chosen.len());
    let mut programs = Vec::new();
    for (chosen, names) in by_features {
        let features = Features { chosen, ..build.features.clone() };
        let mut cargo = tool("cargo");
        // Cargo would strip the line tables from a release build whose profile asks for none.
        cargo.env("CARGO_PROFILE_RELEASE_STRIP", "none");
        cargo.args(["build", "--release", "--message-format=json-render-diagnostics"]);
        // With `--target`, build scripts and macros are left uninstrumented.
        cargo.args(["--target", field(&version, "host: ")?]);
        cargo.arg("--manifest-path").arg(build.folder.join("Cargo.toml"));
        cargo.args(names.iter().map(|name| format!("--bin={name}")));
        cargo.args(features.arguments().iter().filter(|word| *word != Features::WITHOUT_ASSERTIONS));
        cargo.arg("--target-dir").arg(&target).envs(c_compilers(&target, build.sanitizer)?);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).envs(passes.variables.iter().copied());
        cargo.env("CUSTOM_LIBFUZZER_PATH", &engine).env("CUSTOM_LIBFUZZER_STD_CXX", "none");
        cargo.stderr(if build.is_quiet { Stdio::piped() } else { Stdio::inherit() });
        match output_of(&mut cargo) {
            Ok(messages) => programs.extend(record_features(&messages, &features)?),
            // Such a feature may need what this machine lacks, which must not stop the other targets.
            Err(error) if !programs.is_empty() => {
                let names = Vec::from_iter(names.into_iter().cloned()).join(", ");
                log::warn!("left out {names}, which cannot be built with the required features: {error:#}");
            }
            Err(error) => return Err(error),
        }
    }
    ensure!(!programs.is_empty(), "cargo built no program");
    Ok(programs)
}

/// Returns the programs that cargo's `messages` name, and writes the `features` of each beside it.
fn record_features(messages: &OsStr, features: &Features) -> Result<Vec<PathBuf>> {
    let mut programs = Vec::new();
    for message in messages.to_string_lossy().lines().flat_map(serde_json::from_str::<Value>) {
        let Some(program) = message["executable"].as_str().map(PathBuf::from) else { continue };
        let all = message["features"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let features = Features { all: all.map(String::from).collect(), ..features.clone() };
        let file = features_file(&program);
        std::fs::write(&file, serde_json::to_vec(&features)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
        programs.push(program);
    }
    Ok(programs)
}
