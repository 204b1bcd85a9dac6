//! `kraken status`.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_manager::workdir::Status;
use kraken_os::signals::SignalFlags;
use kraken_os::text::one_line;
use nix::sys::signal::{Signal, raise};

use crate::Outcome;
use crate::args::source::{Named, Source};
use crate::ui::{Console, nodes, print_json, print_table, summary};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const STORE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken status work --json
  kraken status work --watch
  kraken status s3://bucket/campaign")]
pub(crate) struct Options {
    #[command(flatten)]
    source: Named,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show the dashboard until Ctrl-C or the campaign's end
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

/// Returns the last status.
fn watch(source: &mut Source) -> Result<Status> {
    let requests = SignalFlags::from_signals()?;
    let (console, mut findings) = (Console::new(Arc::clone(&requests.stop), false), None);
    let mut refreshed = Instant::now();
    loop {
        if let Source::Fleet(fleet) = source
            && refreshed.elapsed() >= STORE_INTERVAL
        {
            // The store may be slow, and Ctrl-C must not wait for it.
            fleet.refresh_unless(&requests.stop)?;
            refreshed = Instant::now();
        }
        let status = source.status()?;
        if !status.running || requests.stop.load(Relaxed) {
            return Ok(status);
        }
        if findings.replace(status.findings) != Some(status.findings) {
            console.set_findings(|| source.findings().unwrap_or_default());
            if let Source::Folder(folder) = source {
                console.set_history(|| folder.history());
            }
        }
        console.show(&status);
        std::thread::sleep(WATCH_INTERVAL);
        if requests.take_suspension() {
            console.hide_dashboard();
            raise(Signal::SIGSTOP)?;
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let mut source = options.source.open()?;
    let status = if options.watch { watch(&mut source)? } else { source.status()? };
    let nodes = source.nodes();
    if options.json {
        let mut json = serde_json::to_value(&status)?;
        if let Some(nodes) = nodes {
            json["nodes"] = serde_json::to_value(nodes)?;
        }
        print_json(&json)?;
        return Ok(Outcome::Clean);
    }
    let state = if status.running { "running" } else { "stopped" };
    writeln!(stdout(), "{} ({state})\n{}", one_line(&status.target), summary(&status))?;
    if let Some((rows, unlisted)) = nodes.as_deref().map(nodes::rows) {
        writeln!(stdout())?;
        print_table(nodes::HEAD, rows.into_iter())?;
        if unlisted > 0 {
            writeln!(stdout(), "and {unlisted} earlier ones, which --json lists")?;
        }
    }
    Ok(Outcome::Clean)
}
