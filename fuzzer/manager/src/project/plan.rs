//! What a coordinator is asked to run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kraken_coverage::change::Change;
use kraken_targets::spec::{Build, TargetSpec};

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
