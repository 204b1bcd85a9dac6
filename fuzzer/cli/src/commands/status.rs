//! `kraken status`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use kraken_campaign::folder::Folder;
use kraken_campaign::text::printable;

use crate::console::{summary, warn};
use crate::{Outcome, UsageError};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The work folder
    #[arg(value_name = "WORK", default_value = super::DEFAULT_FOLDER)]
    folder: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let status = Folder::open(&options.folder).map_err(UsageError)?.status(&mut warn)?;
    let text = if options.json {
        serde_json::to_string_pretty(&status)?
    } else {
        let state = if status.running { "running" } else { "stopped" };
        format!("{} ({state})\n{}", printable(&status.target), summary(&status))
    };
    writeln!(stdout(), "{text}")?;
    Ok(Outcome::Clean)
}
