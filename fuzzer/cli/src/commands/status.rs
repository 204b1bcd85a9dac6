//! `kraken status`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use kraken_campaign::folder::Folder;
use kraken_campaign::requests::Requests;
use kraken_campaign::text::one_line;
use nix::sys::signal::{Signal, raise};

use crate::display::{Console, print_json, summary, warn};
use crate::{Outcome, UsageError};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken status work --json
  kraken status work --watch")]
pub(crate) struct Options {
    /// The work folder
    #[arg(value_name = "WORK", default_value = crate::options::DEFAULT_FOLDER)]
    folder: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show the dashboard until Ctrl-C or the campaign's end
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

fn watch(folder: &Folder) -> Result<()> {
    let requests = Requests::from_signals()?;
    let (mut console, mut findings) = (Console::new(Arc::clone(&requests.stop), false), None);
    loop {
        let status = folder.status(&mut drop)?;
        if !status.running || requests.stop.load(Relaxed) {
            return Ok(());
        }
        if findings.replace(status.findings) != Some(status.findings) {
            console.recall(folder);
        }
        console.show(&status);
        std::thread::sleep(WATCH_INTERVAL);
        if requests.take_suspension() {
            console.close();
            raise(Signal::SIGSTOP)?;
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let folder = Folder::open(&options.folder).map_err(UsageError)?;
    if options.watch {
        watch(&folder)?;
    }
    let status = folder.status(&mut warn)?;
    if options.json {
        print_json(&serde_json::to_value(&status)?)?;
    } else {
        let state = if status.running { "running" } else { "stopped" };
        writeln!(stdout(), "{} ({state})\n{}", one_line(&status.target), summary(&status))?;
    }
    Ok(Outcome::Clean)
}
