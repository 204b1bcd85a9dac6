//! `kraken repro`.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kraken_campaign::folder::{Folder, Status, earlier_inputs};
use kraken_campaign::replay::Replayer;
use kraken_campaign::settings::Limits;
use kraken_campaign::target::Reports;
use kraken_campaign::text::printable;

use super::fuzz::DEFAULT_TIMEOUT;
use crate::companions::Companions;
use crate::console::warn;
use crate::{Outcome, UsageError, target};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A finding's id or its folder, or any input file
    #[arg(value_name = "ID|FILE")]
    finding: PathBuf,
    /// The work folder [default: the one that the file is in, or kraken-work]
    #[arg(short = 'o', value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The target to run [default: the one last fuzzed in the work folder]
    #[arg(long, value_name = "PATH")]
    target: Option<PathBuf>,
    /// The target's arguments [default: those last used in the work folder]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

fn find_folder(options: &Options) -> Result<Folder> {
    let around =
        || std::fs::canonicalize(&options.finding).ok()?.ancestors().find_map(|path| Folder::open(path).ok());
    match &options.folder {
        Some(folder) => Folder::open(folder),
        None => around().map_or_else(|| Folder::open(Path::new(super::DEFAULT_FOLDER)), Ok),
    }
}

/// The target under the conditions that the campaign had, and the input's file.
fn locate(options: &Options) -> Result<(Replayer, PathBuf)> {
    let (folder, name) = (find_folder(options), options.finding.display());
    let by_id = folder.as_ref().ok().map(|folder| folder.findings().join(&options.finding).join("input"));
    let candidates = [Some(options.finding.clone()), Some(options.finding.join("input")), by_id];
    let Some(input) = candidates.into_iter().flatten().find(|path| path.is_file()) else {
        match folder {
            Ok(folder) => bail!("{name} is neither a file nor a finding in {}", folder.findings().display()),
            Err(error) => bail!("{name} is not a file, and {error}: name the finding's with -o"),
        }
    };
    let status = match (folder, &options.target) {
        (Err(_), Some(_)) if options.folder.is_none() => Status::default(),
        (folder, _) => {
            folder.context("no target to run: give --target, or a work folder with -o")?.status(&mut warn)?
        }
    };
    ensure!(
        options.target.is_some() || !status.target.is_empty(),
        "the work folder names no target: give --target"
    );
    let mut target = target::open(options.target.as_deref().unwrap_or(status.target.as_ref()))?;
    let Companions { flags, variables, .. } = Companions::of(target.path(), &mut drop)?;
    let earlier = status.arguments.into_iter().map(OsString::from);
    target.arguments =
        if options.arguments.is_empty() { earlier.collect() } else { options.arguments.clone() };
    (target.suffix, target.variables) = (status.suffix, variables);
    let timeout =
        Duration::try_from_secs_f64(status.timeout_seconds).ok().filter(|timeout| !timeout.is_zero());
    let replayer = Replayer {
        target,
        limits: Limits::new(timeout.unwrap_or(DEFAULT_TIMEOUT), status.rss_limit_mb),
        checks: flags.checks(status.rss_limit_mb),
        reports: Reports::Symbolised,
    };
    Ok((replayer, input))
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let (replayer, path) = locate(options).map_err(UsageError)?;
    let input = std::fs::read(&path)
        .with_context(|| format!("cannot read {}", path.display()))
        .map_err(UsageError)?;
    let earlier = if path.ends_with("input") { earlier_inputs(&path.with_file_name("")) } else { Vec::new() };
    if !earlier.is_empty() {
        eprintln!("running {} earlier inputs first", earlier.len());
    }
    let earlier: Vec<&[u8]> = earlier.iter().map(Vec::as_slice).collect();
    let replay = replayer.run_after(&earlier, &input, &|| false)?.context("the replay was cancelled")?;
    _ = stdout().write_all(printable(&replay.output).as_bytes());
    Ok(match replay.kind() {
        Some(kind) => {
            eprintln!("the target failed: {kind}");
            Outcome::Finding
        }
        None => {
            eprintln!("the target did not fail");
            Outcome::Clean
        }
    })
}
