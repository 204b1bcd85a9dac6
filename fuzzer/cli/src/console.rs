//! A campaign on standard error: a live line on a terminal, plain lines elsewhere.

use std::io::{IsTerminal, Write, stderr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kraken_campaign::folder::Status;
use kraken_campaign::text::printable;

use crate::printer::Printer;

/// How often a status line goes to a pipe or a file.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// The status line shows the stability if it is less than this.
const STEADY: f64 = 0.99;
const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Debug)]
pub(crate) struct Console {
    printer: Printer,
    is_terminal: bool,
    /// What stands on the terminal's last line.
    live: String,
    last_plain: Instant,
}

impl Console {
    pub(crate) fn new(interrupted: Arc<AtomicBool>) -> Self {
        let is_terminal =
            stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            printer: Printer::start(interrupted),
            is_terminal,
            live: String::new(),
            last_plain: Instant::now(),
        }
    }

    /// Prints a line that stays.
    pub(crate) fn say(&self, line: &str) {
        let erase = if self.is_terminal { ERASE_LINE } else { "" };
        self.printer.print(format!("{erase}{}\n{}", printable(line), self.live));
    }

    pub(crate) fn show(&mut self, status: &Status) {
        if self.printer.is_behind() {
            return;
        }
        if self.is_terminal {
            // A line that wraps cannot be erased.
            let columns = terminal_size::terminal_size_of(stderr()).map_or(80, |(width, _)| width.0.into());
            self.live = status_line(status).chars().take(columns.max(1) - 1).collect();
            self.printer.print(format!("{ERASE_LINE}{}", self.live));
        } else if self.last_plain.elapsed() >= PLAIN_INTERVAL {
            self.last_plain = Instant::now();
            self.say(&status_line(status));
        }
    }

    /// Takes the live line away.
    pub(crate) fn close(&mut self) {
        if !std::mem::take(&mut self.live).is_empty() {
            self.printer.print(ERASE_LINE.into());
        }
    }
}

/// Prints a warning, outside a campaign.
pub(crate) fn warn(warning: String) {
    _ = writeln!(stderr(), "warning: {}", printable(&warning));
}

fn status_line(status: &Status) -> String {
    let Status { edges, corpus, findings, workers, max_workers, .. } = status;
    let (time, speed) = (clock(status.seconds), brief(status.executions_per_second));
    let stability =
        status.stability.filter(|&share| share < STEADY).map(|share| format!("  {} stable", percent(share)));
    let stability = stability.unwrap_or_default();
    format!(
        "{time}  edges {edges}  corpus {corpus}  findings {findings}  workers {workers}/{max_workers}  {speed} runs/s{stability}"
    )
}

/// The counts as a table.
pub(crate) fn summary(status: &Status) -> String {
    let rows = [
        ("time", clock(status.seconds)),
        ("executions", format!("{} ({}/s)", status.executions, brief(status.executions_per_second))),
        ("edges", format!("{} of {}", status.edges, status.total_edges)),
        ("regions", format!("{} of {}", status.regions, status.total_regions)),
        ("stability", status.stability.map_or("not measured yet".into(), percent)),
        ("corpus", status.corpus.to_string()),
        ("findings", status.findings.to_string()),
        ("workers", format!("{} of at most {}", status.workers, status.max_workers)),
        (
            "collisions",
            format!("{} ({:.1}% of finds were new)", status.collisions, 100.0 * status.contribution_ratio),
        ),
    ];
    rows.map(|(name, value)| format!("  {name:<11} {value}")).join("\n")
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn clock(seconds: f64) -> String {
    let seconds = seconds as u64;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn brief(number: f64) -> String {
    match number {
        1e6.. => format!("{:.1}M", number / 1e6),
        1e3.. => format!("{:.1}k", number / 1e3),
        _ => format!("{number:.0}"),
    }
}
