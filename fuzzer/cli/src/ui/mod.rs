//! All that is shown on a terminal.

mod console;
mod dashboard;
pub(crate) mod nodes;
mod printer;
mod progress;
mod screen;
pub(crate) mod targets;

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write, stderr, stdout};

use anyhow::Result;
pub(crate) use console::{Console, print_line};
use kraken_os::text::{is_active, one_line};
use kraken_workdir::metrics::Metric;
use kraken_workdir::{Finding, Status, SyncStatus, metrics};
pub(crate) use progress::start_progress;
use serde_json::Value;

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// Whether a person is watching, on a terminal that can be redrawn.
fn is_watched() -> bool {
    let is_ci = is_set("CI") && std::env::var("CI").is_ok_and(|value| !["0", "false"].contains(&&*value));
    stderr().is_terminal() && !is_ci && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Formats `value`, with a line break at the end. JSON would leave some characters as they are that a terminal acts on.
pub(crate) fn json_text(value: &Value) -> String {
    let escape = |c: char| if c > '~' && is_active(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    format!("{value:#}\n").chars().map(escape).collect()
}

/// The current folder with a slash after it, which a path below that folder is shown without.
pub(crate) fn current_folder_prefix() -> String {
    format!("{}/", std::env::current_dir().unwrap_or_default().display())
}

/// Prints `value`.
pub(crate) fn print_json(value: &Value) -> Result<()> {
    Ok(stdout().write_all(json_text(value).as_bytes())?)
}

/// A metric's label and its value, out of `whole` if there is one.
fn part(status: &Status, metric: &Metric, whole: Option<&Metric>) -> (&'static str, String) {
    let whole = whole.map(|whole| format!(" of {}", whole.show(status)));
    (metric.label, metric.show(status) + &whole.unwrap_or_default())
}

/// Every metric's label and value. A total stands beside its part.
pub(crate) fn figures(status: &Status) -> Vec<(&'static str, String)> {
    use metrics::{EDGES, MAX_WORKERS, REGIONS, TOTAL_EDGES, TOTAL_REGIONS, WORKERS};
    let pairs = [(EDGES, TOTAL_EDGES), (REGIONS, TOTAL_REGIONS), (WORKERS, MAX_WORKERS)];
    let parts = metrics::ALL.iter().filter(|metric| pairs.iter().all(|(_, whole)| whole.key != metric.key));
    let whole =
        |metric: &Metric| pairs.iter().find(|(part, _)| part.key == metric.key).map(|(_, whole)| whole);
    parts.map(|metric| part(status, metric, whole(metric))).collect()
}

/// Returns the metrics, the sync counts and the `UserStats` as a table. A table of a project's targets follows.
pub(crate) fn summary(status: &Status) -> String {
    let synced = status.sync.iter().map(|SyncStatus { exported, imported, kept, peers, .. }| {
        (
            "sync",
            format!("{exported} inputs sent, {imported} received and {kept} of those kept, {peers} peers"),
        )
    });
    let time = Some(("time use", status.time_use.in_words())).filter(|(_, words)| !words.is_empty());
    let roles =
        Some(("roles", one_line(&status.roles_in_words().join(", ")))).filter(|(_, words)| !words.is_empty());
    // A harness is always called, so its status leaves that out.
    let executor = Some(("executor", one_line(&status.executor)))
        .filter(|(_, name)| !["", "call"].contains(&name.as_str()));
    let rows = figures(status)
        .into_iter()
        .chain(executor)
        .chain(time)
        .chain(roles)
        .chain(synced)
        .chain(status.earlier_targets.iter().map(|target| ("also includes", one_line(target))))
        .map(|(label, value)| format!("  {label:<14} {value}"));
    let user_stats =
        status.user_stats.iter().map(|(name, stat)| one_line(&format!("  {name:<14} {}", stat.text)));
    let mut lines: Vec<String> = rows.chain(user_stats).collect();
    if status.has_parts() || targets::errors(&status.targets).next().is_some() {
        lines.push(String::new());
        lines.extend(table_lines(targets::HEAD, status.targets.iter().map(targets::row)));
        lines.extend(targets::errors(&status.targets).map(|error| one_line(&error)));
    }
    lines.join("\n")
}

/// A line for the summary that counts `findings` by their states, unless all are simply open.
pub(crate) fn states_line(findings: &[Finding]) -> Option<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    findings
        .iter()
        .for_each(|finding| *counts.entry(finding.state_in_words().replace(", ", " and ")).or_default() += 1);
    let words = counts.iter().map(|(state, count)| format!("{count} {state}"));
    counts
        .keys()
        .any(|state| state != "open")
        .then(|| format!("of the findings: {}", Vec::from_iter(words).join(", ")))
}

/// Lays `rows` out in columns. The last may be of any width.
fn table_lines<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<[String; N]> =
        [head.map(String::from)].into_iter().chain(rows.map(|row| row.map(|cell| one_line(&cell)))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(64)).max().unwrap_or(0);
    let widths: Vec<usize> = (0..N - 1).map(width).collect();
    let line = |row: &[String; N]| {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:<width$}  ")).collect::<String>()
            + &row[N - 1]
    };
    rows.iter().map(line).collect()
}

/// Prints `rows` in columns.
pub(crate) fn print_table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    Ok(table_lines(head, rows).iter().try_for_each(|line| writeln!(stdout(), "{line}"))?)
}
