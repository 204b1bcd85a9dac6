//! Runs an OSS-Fuzz build script, once for each sanitizer, or makes a target of a Python script.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kraken_targets::config::{self, Config, Sanitizer};
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Kind, discovery, target_file};
use log::{info, warn};

use crate::script::{SANITIZERS, ScriptRun, name_of};
use crate::source_copy::{Sources, place_in};
use crate::{oss_fuzz, python};

/// What is to be built, from the options and the project's file together.
#[derive(Debug)]
pub struct Request {
    config: Config,
    /// The script as the user has named it.
    name: PathBuf,
    /// All that the user has named, if those are Python's.
    python_scripts: Vec<PathBuf>,
    script: PathBuf,
    sanitizers: Vec<Sanitizer>,
    src: PathBuf,
    /// The folder for the targets.
    pub out: PathBuf,
    /// Those of the sanitizers that the command line names.
    named_sanitizers: Vec<Sanitizer>,
}

/// Says what the file at `path` is, if it is plainly nothing that bash or Python should run.
fn other_kind(path: &Path) -> Option<&'static str> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.rsplit_once('.').unwrap_or((&name, "")) {
        _ if path.is_dir() => Some("a folder"),
        (_, "sh" | "bash" | "py") => None,
        ("cmakelists", _) | (_, "cmake") => Some("a file of CMake's"),
        ("meson", _) | (_, "ninja") => Some("a file of Meson's or Ninja's"),
        ("makefile" | "gnumakefile", _) | (_, "mk" | "mak") => Some("a Makefile"),
        ("configure", _) => Some("a file of autotools'"),
        ("dockerfile", _) => Some("a Dockerfile"),
        (_, "toml" | "yaml" | "yml" | "json" | "mod" | "bazel") => Some("a file of settings"),
        (_, "c" | "cc" | "cpp" | "cxx" | "h" | "hpp" | "rs" | "go") => Some("a source file"),
        _ => None,
    }
}

impl Request {
    /// Takes what the user has left out of the `scripts`, the `sanitizers`, `src` and `out` from `config`.
    pub fn new(
        config: Config,
        mut scripts: Vec<PathBuf>,
        sanitizers: &[Sanitizer],
        src: Option<PathBuf>,
        out: Option<PathBuf>,
    ) -> Result<Self> {
        if let [folder] = &scripts[..]
            && let found @ [_, ..] = &python::scripts_in(folder)[..]
        {
            scripts = found.into();
        }
        scripts.extend(config.script.clone().filter(|_| scripts.is_empty()));
        let name = scripts.first().cloned();
        let is_python = scripts.iter().all(|script| python::is_script(script));
        ensure!(
            is_python || scripts.len() == 1,
            "name one build script. Only Atheris scripts may be several"
        );
        let name = name.with_context(|| {
            format!("name a build script, here or as `script` in {}. `kraken init` writes both", config::FILE)
        })?;
        if let Some(kind) = other_kind(&name) {
            bail!(
                "{} is {kind}, and not a build script. `kraken init` writes one for a project",
                name.display()
            );
        }
        let script = fs::canonicalize(&name).with_context(|| format!("cannot read {}", name.display()))?;
        if !is_python {
            oss_fuzz::check_language(&script)?;
        }
        let src = src.or(config.src.clone()).unwrap_or_else(|| script.with_file_name(""));
        let named = if sanitizers.is_empty() { &config.sanitizers } else { sanitizers };
        let is_wanted =
            |one: &Sanitizer| named.contains(one) || named.is_empty() && *one == Sanitizer::Address;
        Ok(Self {
            sanitizers: SANITIZERS.iter().map(|entry| entry.1).filter(is_wanted).collect(),
            src: fs::canonicalize(&src).with_context(|| format!("cannot use {}", src.display()))?,
            out: out.unwrap_or_else(|| config.out()),
            named_sanitizers: sanitizers.into(),
            python_scripts: if is_python { scripts } else { Vec::new() },
            config,
            name,
            script,
        })
    }

    /// Builds it. A script has `work` as its `$WORK`.
    pub fn run(&self, work: Option<&Path>) -> Result<()> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        if python::is_script(&self.name) {
            self.build_python().map_err(UsageError)?;
        } else if let [sanitizer] = self.sanitizers[..] {
            self.build(
                &self.script,
                &ScriptRun {
                    sanitizer,
                    folder: None,
                    src: self.src.clone(),
                    shown_src: &self.src,
                    out: self.out.clone(),
                    work: work.map_or_else(|| scratch.path().join("scratch"), PathBuf::from),
                    copies: Vec::new(),
                    scratch: scratch.path(),
                },
            )?;
        } else {
            self.build_each(work, scratch.path())?;
        }
        self.warn_of_stale_builds();
        Ok(())
    }

    /// Names the builds with other sanitizers that an earlier run has left, which `kraken fuzz` would take too.
    fn warn_of_stale_builds(&self) {
        let has_folders = self.sanitizers.len() > 1 && !python::is_script(&self.name);
        let others = SANITIZERS.iter().filter(|entry| !has_folders || !self.sanitizers.contains(&entry.1));
        for folder in others.map(|entry| self.out.join(entry.0)).chain(has_folders.then(|| self.out.clone()))
        {
            let files = folder.read_dir().into_iter().flatten().flatten();
            if files
                .map(|file| file.path())
                .any(|path| path.is_file() && target_file::intended_kind(&path).is_some())
            {
                warn!(
                    "the targets in {} are from an earlier build, and would be fuzzed too: remove them, or build them again",
                    folder.display()
                );
            }
        }
    }

    /// Runs the `script`, and checks that it has left a target.
    fn build(&self, script: &Path, run: &ScriptRun) -> Result<()> {
        run.run(script, &self.name)?;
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

    /// Makes a target of each Atheris script, with the sanitizer that is named if one is.
    fn build_python(&self) -> Result<()> {
        let named = &self.named_sanitizers;
        ensure!(
            named.len() <= 1,
            "a Python script takes one sanitizer: name the one that its extensions are built with"
        );
        let recipe =
            python::Recipe { sanitizer: named.first().copied(), folder: Some(&self.out), import_paths: &[] };
        let (_, mut errors) = recipe.build_each(&self.python_scripts)?;
        let last = errors.pop();
        errors.iter().for_each(|error| warn!("{error:#}"));
        last.map_or(Ok(()), Err)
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
                sanitizer,
                folder: Some(place_in(&copy, &here)),
                src: place_in(&copy, &self.src),
                shown_src: &self.src,
                out: self.out.join(name),
                work: work.unwrap_or(&scratch).join(name),
                copies: vec![(copy.clone(), PathBuf::new())],
                scratch: &scratch,
            };
            if let Err(error) = self.build(&place_in(&copy, &self.script), &run) {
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

#[test]
fn only_a_script_is_run() {
    let others = [
        "CMakeLists.txt",
        "sub/meson.build",
        "GNUmakefile",
        "Makefile.am",
        "configure",
        "Cargo.TOML",
        "a.c",
        ".",
    ];
    assert_eq!(others.iter().find(|name| other_kind(name.as_ref()).is_none()), None);
    let scripts = ["build.sh", "build", "configure.sh", "makefile.py", "build.oss-fuzz"];
    assert_eq!(scripts.iter().find(|name| other_kind(name.as_ref()).is_some()), None);
}
