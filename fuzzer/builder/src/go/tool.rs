//! Runs the `go` command, and reads what it knows of packages.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use crate::wrapper::plain_clang;

/// The oldest release that has all which the harness needs, as the number after `1.`.
const OLDEST: u32 = 19;

/// A part of what `go list -json` says.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Package {
    pub import_path: String,
    pub name: String,
    pub dir: PathBuf,
    pub go_files: Vec<PathBuf>,
    pub test_go_files: Vec<PathBuf>,
    pub x_test_go_files: Vec<PathBuf>,
    #[serde(rename = "CgoLDFLAGS")]
    pub cgo_ldflags: Vec<String>,
    pub standard: bool,
    /// The package for whose tests it is compiled again, if it is.
    pub for_test: String,
    pub module: Option<Module>,
    pub error: Option<Problem>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Module {
    pub path: String,
    /// Whether it is the user's own, and no dependency.
    pub main: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub(super) struct Problem {
    #[serde(rename = "Err")]
    pub text: String,
}

/// The `go` on the `PATH`, for one working folder and one choice of build tags.
#[derive(Debug)]
pub(super) struct Go {
    folder: PathBuf,
    /// The user's tags, separated by commas.
    pub tags: String,
    /// The C compiler, if Go's own choice is not installed.
    compiler: Option<PathBuf>,
}

/// Runs `command`, and returns its output. If it fails, the error has all that it has printed.
pub(super) fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    let printed = [&output.stderr[..], &output.stdout].concat();
    ensure!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&printed).trim_end());
    Ok(output.stdout)
}

impl Go {
    /// Checks that Go is installed. Without `tags`, it takes those in `GOFLAGS`.
    pub(super) fn new(folder: &Path, tags: Option<&str>) -> Result<Self> {
        which::which("go").context("Go is not installed, or not on the PATH")?;
        let settings =
            output_of(Command::new("go").args(["env", "GOVERSION", "CC", "GOFLAGS"]).current_dir(folder))?;
        let settings = String::from_utf8_lossy(&settings);
        let mut lines = settings.lines();
        let [version, compiler, flags] = [(); 3].map(|()| lines.next().unwrap_or_default());
        let release = version
            .strip_prefix("go1.")
            .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        ensure!(
            release.is_none_or(|release: u32| release >= OLDEST),
            "this is {version}, and Kraken needs Go 1.{OLDEST} or later"
        );
        let default_tags =
            flags.split(' ').rev().find_map(|flag| flag.trim_start_matches('-').strip_prefix("tags="));
        let has_compiler = compiler.split(' ').next().is_some_and(|name| which::which(name).is_ok());
        Ok(Self {
            folder: folder.into(),
            tags: tags.or(default_tags).unwrap_or_default().replace(' ', ","),
            compiler: (!has_compiler).then(plain_clang).transpose()?,
        })
    }

    /// The command `go VERB`. The tag `libfuzzer` gives Go's runtime its hooks, and every command must see the same files.
    pub(super) fn command(&self, verb: &str, has_hooks: bool) -> Command {
        let mut command = Command::new("go");
        let hooks = if has_hooks { ",libfuzzer" } else { "" };
        command.args([verb, "-trimpath=false", "-buildvcs=false"]).arg(format!("-tags={}{hooks}", self.tags));
        command
            .current_dir(&self.folder)
            .env("CGO_ENABLED", "1")
            .envs(self.compiler.iter().map(|path| ("CC", path)));
        command
    }

    /// The packages that `go list` gives for these `flags` and `patterns`.
    pub(super) fn list(&self, flags: &[&str], patterns: &[impl AsRef<OsStr>]) -> Result<Vec<Package>> {
        let listing =
            output_of(self.command("list", true).arg("-json").args(flags).arg("--").args(patterns))?;
        let packages = serde_json::Deserializer::from_slice(&listing).into_iter().collect::<Result<_, _>>();
        packages.context("cannot read what go list has printed")
    }

    /// The one package that `pattern` names.
    pub(super) fn package(&self, pattern: impl AsRef<OsStr>) -> Result<Package> {
        let mut packages = self.list(&[], &[&pattern])?;
        packages
            .pop()
            .filter(|_| packages.is_empty())
            .with_context(|| format!("{} is not one package", pattern.as_ref().display()))
    }
}

/// Files that Go is to see among the user's, or not to see, while nothing is written there.
#[derive(Debug)]
pub(super) struct Overlay {
    /// It holds their contents, and may take other files of the build.
    pub scratch: TempDir,
    replacements: BTreeMap<PathBuf, PathBuf>,
}

impl Overlay {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            scratch: tempfile::tempdir().context("cannot make a temporary folder")?,
            replacements: BTreeMap::new(),
        })
    }

    pub(super) fn add(&mut self, path: PathBuf, content: &str) -> Result<()> {
        let real = self.scratch.path().join(format!("{}.go", self.replacements.len()));
        fs::write(&real, content)?;
        self.replacements.insert(path, real);
        Ok(())
    }

    pub(super) fn hide(&mut self, path: PathBuf) {
        self.replacements.insert(path, PathBuf::new());
    }

    /// The flag that shows it to Go.
    pub(super) fn flag(&self) -> Result<String> {
        let file = self.scratch.path().join("overlay.json");
        fs::write(&file, serde_json::to_vec(&BTreeMap::from([("Replace", &self.replacements)]))?)?;
        Ok(format!("-overlay={}", file.display()))
    }
}
