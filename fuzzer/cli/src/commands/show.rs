//! `kraken show` prints one finding whole.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use kraken_targets::config::Config;
use kraken_targets::usage_error::UsageError;

use crate::args::finding::FindingArgs;
use crate::args::source::Source;
use crate::outcome::Outcome;
use crate::report::finding;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  kraken show sigfpe-0339 -o work\n  kraken show sigfpe-0339 -o work --markdown > issue.md"
)]
/// The options of `kraken show`.
pub(crate) struct Options {
    #[command(flatten)]
    finding: FindingArgs,
    /// Write an issue that can be pasted, with the commands that reproduce the bug without Kraken
    #[arg(long)]
    markdown: bool,
    /// The settings of the project, for its build script [default: kraken.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Prints the finding.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let (source, finding) = options.finding.open()?;
    let page = if options.markdown {
        finding::issue(&finding, &Config::find(options.config.as_deref()).map_err(UsageError)?)
    } else {
        finding::text(&finding, if matches!(source, Source::Folder(_)) { "" } else { " --target TARGET" })
    };
    stdout().write_all(page.as_bytes())?;
    Ok(Outcome::Clean)
}
