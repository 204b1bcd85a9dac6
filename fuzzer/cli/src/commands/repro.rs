//! `kraken repro`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kraken_campaign::folder::{Folder, Status};
use kraken_campaign::replay::Replay;
use kraken_campaign::settings::Limits;
use kraken_campaign::text::printable;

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
}

fn find_folder(options: &Options) -> Result<Folder> {
    let around =
        || std::fs::canonicalize(&options.finding).ok()?.ancestors().find_map(|path| Folder::open(path).ok());
    match &options.folder {
        Some(folder) => Folder::open(folder),
        None => around().map_or_else(|| Folder::open(Path::new(super::DEFAULT_FOLDER)), Ok),
    }
}

/// The target, the input, and the limits that the campaign had.
fn locate(options: &Options) -> Result<(PathBuf, PathBuf, Limits)> {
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
        (Err(_), Some(_)) if options.folder.is_none() => Status { timeout_seconds: 1.0, ..Status::default() },
        (folder, _) => {
            folder.context("no target to run: give --target, or a work folder with -o")?.status()?
        }
    };
    let target = target::check(options.target.as_deref().unwrap_or(status.target.as_ref()))?;
    let timeout =
        Duration::try_from_secs_f64(status.timeout_seconds).context("the work folder's status is damaged")?;
    Ok((target, input, Limits::new(timeout, status.rss_limit_mb)))
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let (target, input, limits) = locate(options).map_err(UsageError)?;
    let replay = Replay::run(&target, &input, limits, &|| false)?.context("the replay was cancelled")?;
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
