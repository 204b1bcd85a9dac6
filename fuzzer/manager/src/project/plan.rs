//! What a coordinator is asked to run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kraken_campaign::target::Permissions;

use crate::change::Change;
use crate::conditions::Overrides;

/// One file of a target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// A name that no other build of the target has. It is safe in a path.
    pub name: String,
    /// The file.
    pub path: PathBuf,
}

/// What the project's file says about one target.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TargetSettings {
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// Its seeds, beside those that lie next to it.
    pub seeds: Vec<PathBuf>,
    /// Its dictionaries, likewise.
    pub dictionaries: Vec<PathBuf>,
    /// The variables that it is given.
    pub variables: Vec<(String, String)>,
    /// See `--allow-write`.
    pub writable: Vec<PathBuf>,
    /// See `--unconfined`.
    pub is_unconfined: bool,
    /// See `--timeout`.
    pub timeout: Option<Duration>,
    /// See `--rss-limit`.
    pub rss_limit: Option<u32>,
    /// See `--max-len`.
    pub max_len: Option<usize>,
    /// See `--suffix`.
    pub suffix: Option<String>,
    /// See `--input-file`.
    pub input_file: Option<PathBuf>,
    /// How much its time and its finds count, if not 1.
    pub weight: Option<f64>,
}

impl TargetSettings {
    /// The same, for a target that is run under recorded conditions.
    pub fn overrides(&self) -> Overrides {
        Overrides {
            target: None,
            timeout: self.timeout,
            suffix: self.suffix.clone(),
            input_file: self.input_file.clone(),
            arguments: self.arguments.clone(),
            rss_limit_mb: self.rss_limit.map(u64::from),
            variables: self.variables.clone(),
            writable: self.writable.clone(),
            is_unconfined: self.is_unconfined,
        }
    }

    /// Whether its fixed input file is the real one, so that only one of its processes can run at a time.
    pub fn shares_input_file(&self) -> bool {
        let is_shared = |path| {
            Permissions::new(self.is_unconfined, &self.writable).is_ok_and(|all| all.shares_file(path))
        };
        self.input_file.as_deref().is_some_and(is_shared)
    }
}

/// One target of a project.
#[derive(Debug, Clone, PartialEq)]
pub struct TargetSpec {
    /// Its name, which is safe in a path.
    pub name: String,
    /// Its builds, of which there is at least one. The first is the fastest, and is called the *main* one.
    pub builds: Vec<Build>,
    /// Its settings.
    pub settings: TargetSettings,
}

/// One start of a build's manager.
#[derive(Debug)]
pub struct Launch<'a> {
    /// The target.
    pub target: &'a TargetSpec,
    /// The build.
    pub build: &'a Build,
    /// The build's work folder.
    pub folder: &'a Path,
    /// The main build's work folder, if this is another build.
    pub main_folder: Option<&'a Path>,
    /// The most executions.
    pub runs: Option<u64>,
    /// How often the build has been started before in this run.
    pub earlier_starts: u64,
}

/// One run of a coordinator.
pub struct Plan<'a> {
    /// The work folder.
    pub folder: PathBuf,
    /// The folder that the targets are from. Without it there is one target, and `folder` is that target's own.
    pub source: Option<PathBuf>,
    /// The targets, of which there is at least one.
    pub targets: Vec<TargetSpec>,
    /// The names of the project's targets that the user has left out of this run.
    pub skipped: Vec<String>,
    /// The most workers of all builds together.
    pub cores: usize,
    /// The run stops after this long.
    pub time: Option<Duration>,
    /// The executions of all builds together. Each gets an equal part.
    pub runs: Option<u64>,
    /// A target is done after this much of its own time without a new edge or finding.
    pub plateau: Option<Duration>,
    /// The change that is being judged.
    pub change: Option<Change>,
    /// Whether to stop at the first new finding.
    pub stop_on_finding: bool,
    /// See [`Assignment::credentials`](super::protocol::Assignment::credentials).
    pub credentials: Vec<(String, String)>,
    /// Makes the command for a manager, which must connect with [`CoordinatorLink`](crate::run::CoordinatorLink).
    pub command: &'a dyn Fn(&Launch) -> Command,
}
