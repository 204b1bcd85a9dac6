//! `kraken status` shows a campaign's counts, while it runs or afterwards.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_os::signals::SignalFlags;
use kraken_os::text::one_line;
use kraken_workdir::Status;
use nix::sys::signal::{Signal, raise};

use crate::args::source::{Source, SourceArgs};
use crate::outcome::Outcome;
use crate::ui::nodes::{self, NodeTable};
use crate::ui::{Console, print_json, print_table, states_line, summary};

/// How often `--watch` redraws the dashboard.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How often `--watch` reads a store again.
const STORE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken status work --json
  kraken status work --watch
  kraken status s3://bucket/campaign")]
/// The options of `kraken status`.
pub(crate) struct Options {
    #[command(flatten)]
    source: SourceArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show the dashboard until Ctrl-C or the campaign's end
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

/// Shows the dashboard until Ctrl-C or the campaign's end, and returns the last status.
fn watch(source: &mut Source) -> Result<Status> {
    let signals = SignalFlags::from_signals()?;
    let console = Console::new(Arc::clone(&signals.stop), false);
    let mut findings = None;
    let mut refreshed = Instant::now();
    loop {
        if refreshed.elapsed() >= STORE_INTERVAL {
            // The store may be slow, and Ctrl-C must not wait for it.
            source.refresh_unless(&signals.stop)?;
            refreshed = Instant::now();
        }
        let status = source.status()?;
        if !status.running || signals.stop.load(Relaxed) {
            return Ok(status);
        }
        if findings.replace(status.findings) != Some(status.findings) {
            console.set_findings(|| source.findings().unwrap_or_default());
            if let Some(history) = source.history() {
                console.set_history(|| history);
            }
        }
        console.show(&status);
        std::thread::sleep(WATCH_INTERVAL);
        if signals.take_suspension() {
            console.hide_dashboard();
            raise(Signal::SIGSTOP)?;
        }
    }
}

/// Prints the status. With `--watch` it first shows the dashboard for as long as the campaign runs.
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
    if matches!(source, Source::Folder(_)) {
        states_line(&source.findings().unwrap_or_default())
            .iter()
            .try_for_each(|line| writeln!(stdout(), "{line}"))?;
    }
    if let Some(NodeTable { rows, unlisted }) = nodes.as_deref().map(nodes::table) {
        writeln!(stdout())?;
        print_table(nodes::HEAD, rows.into_iter())?;
        if unlisted > 0 {
            writeln!(stdout(), "and {unlisted} earlier ones, which --json lists")?;
        }
    }
    Ok(Outcome::Clean)
}
