//! The arguments that say how a target is run. What they leave out is as the campaign had it.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use kraken_campaign::target::ReportStyle;
use kraken_campaign::target::info::TargetInfo;
use kraken_campaign::target::replay::Replayer;
use kraken_manager::oss_fuzz_files::OssFuzzFiles;
use kraken_manager::target_file;
use kraken_manager::triage::reproducer::Reproducer;
use kraken_manager::workdir::Status;
use kraken_os::watch::Limits;

use super::values::{DEFAULT_RSS_LIMIT_MB, DEFAULT_TIMEOUT, duration, suffix};

/// The options that say how a target is run.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct RunArgs {
    /// An input that runs for longer has failed [default: as in the work folder, or 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// The extension of a program's input file [default: as in the work folder]
    #[arg(long, value_name = "EXT", value_parser = suffix)]
    suffix: Option<String>,
    /// The target's arguments, with @@ for the input's path [default: those last used in the work folder]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

impl RunArgs {
    /// Makes a replayer for the target `named`, or else for the one in `status`. An option that the user has left
    /// out is taken from `status`.
    pub(crate) fn apply(&self, named: Option<&Path>, status: Option<Status>) -> Result<Replayer> {
        let status = status.unwrap_or(Status { rss_limit_mb: DEFAULT_RSS_LIMIT_MB, ..Status::default() });
        ensure!(
            named.is_some() || !status.target.is_empty(),
            "the work folder names no target: give --target"
        );
        let mut target = target_file::open(named.unwrap_or(status.target.as_ref()))?;
        let OssFuzzFiles { flags, variables, .. } = OssFuzzFiles::of(target.path())?;
        let earlier = status.arguments.into_iter().map(OsString::from);
        target.arguments = if self.arguments.is_empty() { earlier.collect() } else { self.arguments.clone() };
        target.suffix = self.suffix.clone().unwrap_or(status.suffix);
        target.variables = variables;
        let earlier =
            Duration::try_from_secs_f64(status.timeout_seconds).ok().filter(|timeout| !timeout.is_zero());
        let timeout = self.timeout.or(earlier).or(flags.has("timeout").then(|| flags.duration("timeout")));
        Ok(Replayer {
            target,
            limits: Limits::new(timeout.unwrap_or(DEFAULT_TIMEOUT), status.rss_limit_mb),
            checks: flags.checks(status.rss_limit_mb),
            reports: ReportStyle::Symbolised,
        })
    }
}

/// Makes a reproducer, for which the target must be started once.
pub(crate) fn reproducer(replayer: Replayer) -> Result<Reproducer> {
    let harness_caller = TargetInfo::take(&replayer.target)?.harness_caller;
    Ok(Reproducer::new(replayer, harness_caller))
}
