//! A target as a campaign ran it, and the input that a command names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kraken_campaign::target::Reports;
use kraken_campaign::target::info::Survey;
use kraken_campaign::target::replay::Replayer;
use kraken_manager::oss_fuzz_files::Companions;
use kraken_manager::target_file;
use kraken_manager::triage::reproducer::Examiner;
use kraken_manager::workdir::{Finding, Folder, Status};
use libafl_kraken::launcher::supervisor::watchdog::Limits;

use crate::args::store::StoreArgs;
use crate::options::{DEFAULT_FOLDER, DEFAULT_RSS_LIMIT_MB, DEFAULT_TIMEOUT, duration, suffix};
use crate::source::Source;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Conditions {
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

impl Conditions {
    /// `named`, or else the target of `status`. What is not given here is as that has it.
    pub(crate) fn apply(&self, named: Option<&Path>, status: Option<Status>) -> Result<Replayer> {
        let status = status.unwrap_or(Status { rss_limit_mb: DEFAULT_RSS_LIMIT_MB, ..Status::default() });
        ensure!(
            named.is_some() || !status.target.is_empty(),
            "the work folder names no target: give --target"
        );
        let mut target = target_file::open(named.unwrap_or(status.target.as_ref()))?;
        let Companions { flags, variables, .. } = Companions::of(target.path())?;
        let earlier = status.arguments.into_iter().map(OsString::from);
        target.arguments = if self.arguments.is_empty() { earlier.collect() } else { self.arguments.clone() };
        (target.suffix, target.variables) = (self.suffix.clone().unwrap_or(status.suffix), variables);
        let earlier =
            Duration::try_from_secs_f64(status.timeout_seconds).ok().filter(|timeout| !timeout.is_zero());
        let timeout = self.timeout.or(earlier).or(flags.has("timeout").then(|| flags.duration("timeout")));
        Ok(Replayer {
            target,
            limits: Limits::new(timeout.unwrap_or(DEFAULT_TIMEOUT), status.rss_limit_mb),
            checks: flags.checks(status.rss_limit_mb),
            reports: Reports::Symbolised,
        })
    }
}

pub(crate) fn examiner(replayer: Replayer) -> Result<Examiner> {
    let harness_caller = Survey::take(&replayer.target)?.harness_caller;
    Ok(Examiner::new(replayer, harness_caller))
}

/// Names one input, and what to run it on.
#[derive(Debug, clap::Args)]
pub(crate) struct Choice {
    /// A finding's id, the start of one, or its folder; or any input file
    #[arg(value_name = "ID|FILE")]
    input: PathBuf,
    /// The work folder, or the URL of a store [default: the folder that the file is in, or kraken-work]
    #[arg(short = 'o', value_name = "WORK|URL")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// The target to run [default: the one last fuzzed in the work folder]
    #[arg(long, value_name = "PATH")]
    target: Option<PathBuf>,
    #[command(flatten)]
    conditions: Conditions,
}

/// What a [`Choice`] names.
#[derive(Debug)]
pub(crate) struct Chosen {
    pub replayer: Replayer,
    pub path: PathBuf,
    pub input: Vec<u8>,
    /// If the input is a finding's, and the inputs that go before it.
    pub finding: Option<Finding>,
    pub earlier: Vec<Vec<u8>>,
}

impl Choice {
    fn source(&self) -> Result<Source> {
        let around =
            || std::fs::canonicalize(&self.input).ok()?.ancestors().find_map(|path| Folder::open(path).ok());
        match &self.folder {
            Some(named) => Source::open(named, self.store.access()),
            None => around().map_or_else(|| Folder::open(Path::new(DEFAULT_FOLDER)), Ok).map(Source::Folder),
        }
    }

    fn path(&self, source: &mut Result<Source>) -> Result<PathBuf> {
        if let Some(path) =
            [self.input.clone(), self.input.join("input")].into_iter().find(|path| path.is_file())
        {
            return Ok(path);
        }
        let name = self.input.to_string_lossy();
        let source = match source {
            Ok(source) => source,
            Err(error) => bail!("{name} is not a file, and {error}: name the finding's with -o"),
        };
        let mut findings = source.findings()?;
        findings.retain(|finding| finding.id.starts_with(&*name));
        match &findings[..] {
            [finding] => Ok(finding.path.join("input")),
            [] => bail!("{name} is neither a file nor a finding in {}", source.place_of_findings()),
            several => bail!("{} findings begin with {name}: `kraken findings` lists them", several.len()),
        }
    }

    pub(crate) fn resolve(&self) -> Result<Chosen> {
        let mut source = self.source();
        let (path, named) = (self.path(&mut source)?, self.target.as_deref());
        let replayer = match source {
            Err(_) if named.is_some() && self.folder.is_none() => self.conditions.apply(named, None)?,
            Err(error) if self.folder.is_some() => return Err(error),
            source => {
                let source = source.context("no target to run: give --target, or a work folder with -o")?;
                source.replayer(&source.status()?, named, &self.conditions)?
            }
        };
        let is_findings = path.ends_with("input") && path.with_file_name("finding.json").exists();
        let finding =
            is_findings.then(|| Finding::open(std::path::absolute(&path).ok()?.parent()?)).flatten();
        Ok(Chosen {
            replayer,
            input: std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?,
            earlier: finding.as_ref().map(Finding::earlier).unwrap_or_default(),
            path,
            finding,
        })
    }
}
