//! `kraken build` runs an OSS-Fuzz build script, once for each sanitizer, or makes a target of a Python script.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_builder::python;
use kraken_builder::script::{SANITIZERS, ScriptRun, name_of};
use kraken_builder::source_copy::{Sources, place_in};
use kraken_os::text::{printable, shell_word};
use kraken_targets::config::{self, Config, Sanitizer};
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Kind, discovery, target_file};
use log::{info, warn};

use crate::args::values::one_of;
use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken build build.sh
  kraken build build.sh --sanitizer address,undefined,memory
  kraken build fuzz_parser.py")]
/// The options of `kraken build`.
pub(crate) struct Options {
    /// An OSS-Fuzz build script, which runs in the current folder, or an Atheris script [default: that of kraken.toml]
    script: Option<PathBuf>,
    /// The sanitizers to build with, separated by commas. Each of several gets a copy of the sources, and a folder in
    /// $OUT [default: address; for Python, what its extensions need]
    #[arg(long, value_delimiter = ',', value_parser = one_of(&SANITIZERS))]
    sanitizer: Vec<Sanitizer>,
    /// $SRC [default: the script's folder]
    #[arg(long, value_name = "DIR")]
    src: Option<PathBuf>,
    /// $OUT, where the script leaves the targets [default: out]
    #[arg(short = 'o', long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// $WORK [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// The settings of a project [default: kraken.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// What is to be built, from the options and the project's file together.
struct Request {
    config: Config,
    /// The script as the user has named it.
    name: PathBuf,
    script: PathBuf,
    sanitizers: Vec<Sanitizer>,
    src: PathBuf,
    out: PathBuf,
}

impl Request {
    fn of(options: &Options) -> Result<Self> {
        let config = Config::find(options.config.as_deref())?;
        let name = options.script.clone().or(config.script.clone());
        let name =
            name.with_context(|| format!("name a build script, here or as `script` in {}", config::FILE))?;
        let script = fs::canonicalize(&name).with_context(|| format!("cannot read {}", name.display()))?;
        let src = options.src.clone().or(config.src.clone()).unwrap_or_else(|| script.with_file_name(""));
        let named = if options.sanitizer.is_empty() { &config.sanitizers } else { &options.sanitizer };
        let is_wanted =
            |one: &Sanitizer| named.contains(one) || named.is_empty() && *one == Sanitizer::Address;
        Ok(Self {
            sanitizers: SANITIZERS.iter().map(|entry| entry.1).filter(is_wanted).collect(),
            src: fs::canonicalize(&src).with_context(|| format!("cannot use {}", src.display()))?,
            out: options.out.clone().unwrap_or_else(|| config.out()),
            config,
            name,
            script,
        })
    }

    /// Runs the script, and checks that it has left a target.
    fn build(&self, run: &ScriptRun) -> Result<()> {
        run.run(&self.name)?;
        let is_target = |(name, files): (&String, &Vec<(Kind, PathBuf)>)| {
            let is_fit = |path: &Path| target_file::open(path).map(|target| target.close()).is_ok();
            files.iter().any(|(kind, path)| {
                (*kind == Kind::Harness || self.config.targets.contains_key(name)) && is_fit(path)
            })
        };
        let has_own_paths = self.config.targets.values().any(|target| !target.paths.is_empty());
        ensure!(
            has_own_paths || discovery::files_in(&run.out)?.iter().any(is_target),
            "{} left no fuzz target in {}",
            self.name.display(),
            run.out.display()
        );
        Ok(())
    }

    /// Makes a target of an Atheris script, with the sanitizer that is `named` if one is.
    fn build_python(&self, named: &[Sanitizer]) -> Result<()> {
        ensure!(
            named.len() <= 1,
            "a Python script takes one sanitizer: name the one that its extensions are built with"
        );
        python::build(&self.name, named.first().copied(), Some(&self.out)).map(drop)
    }

    /// Builds with each sanitizer, in a fresh copy of the sources. One that fails does not stop the others.
    fn build_each(&self, work: Option<&Path>, scratch: &Path) -> Result<()> {
        let here = std::env::current_dir()?;
        fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))?;
        let left_out: Vec<PathBuf> =
            [&self.out, scratch].into_iter().chain(work).flat_map(fs::canonicalize).collect();
        let sources = Sources::list(vec![here.clone(), self.src.clone()], &left_out).map_err(UsageError)?;
        let scratch = fs::canonicalize(scratch)?.join("build");
        let copy = scratch.join("copy");
        let mut failed = Vec::new();
        for &sanitizer in &self.sanitizers {
            let name = name_of(sanitizer);
            info!("building with --sanitizer {name}");
            sources.copy_to(&copy)?;
            let run = ScriptRun {
                script: place_in(&copy, &self.script),
                sanitizer,
                folder: Some(place_in(&copy, &here)),
                src: place_in(&copy, &self.src),
                out: self.out.join(name),
                work: work.unwrap_or(&scratch).join(name),
                // Reports and coverage then name the files of the original.
                flags: format!(" -ffile-prefix-map={}=", copy.display()),
                scratch: &scratch,
            };
            if let Err(error) = self.build(&run) {
                warn!("with --sanitizer {name}, {error:#}");
                failed.push(name);
            }
            fs::remove_dir_all(&scratch).with_context(|| format!("cannot remove {}", scratch.display()))?;
        }
        let rest = if failed.len() < self.sanitizers.len() { ". The other builds can be fuzzed" } else { "" };
        ensure!(
            failed.is_empty(),
            "{} failed with --sanitizer {}{rest}",
            self.name.display(),
            failed.join(",")
        );
        Ok(())
    }
}

/// Runs the script, and prints the command that fuzzes what it has built.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let request = Request::of(options).map_err(UsageError)?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    if python::is_script(&request.name) {
        request.build_python(&options.sanitizer).map_err(UsageError)?;
    } else if let [sanitizer] = request.sanitizers[..] {
        request.build(&ScriptRun {
            script: request.script.clone(),
            sanitizer,
            folder: None,
            src: request.src.clone(),
            out: request.out.clone(),
            work: options.work.clone().unwrap_or_else(|| scratch.path().join("scratch")),
            flags: String::new(),
            scratch: scratch.path(),
        })?;
    } else {
        request.build_each(options.work.as_deref(), scratch.path())?;
    }
    let config =
        options.config.iter().map(|file| format!(" --config {}", shell_word(file))).collect::<String>();
    eprintln!("To fuzz what it built:\n  kraken fuzz {}", printable(&(shell_word(&request.out) + &config)));
    Ok(Outcome::Clean)
}
