//! `kraken init` writes a build script, harnesses and seeds for the project in the current folder.

use std::fmt::Write as _;
use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use kraken_init::{Origin, Summary, Target};
use kraken_os::text::{one_line, printable};

use crate::args::values::cpus;
use crate::outcome::Outcome;
use crate::ui::start_progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It builds a copy of the project, which runs the project's own build files. It overwrites nothing.

Examples:
  kraken init && kraken build && kraken fuzz")]
/// The options of `kraken init`.
pub(crate) struct Options {}

/// What has been made, and what to run next.
fn text(Summary { targets, written, notes, next }: &Summary) -> String {
    let mut text = String::new();
    for (origin, title) in [
        (Origin::Generated, "New harnesses, with the main calls of each"),
        (Origin::Existing, "The project's own harnesses"),
        (Origin::Program, "Programs"),
    ] {
        for (nth, Target { name, description, seeds, .. }) in
            targets.iter().filter(|target| target.origin == origin).enumerate()
        {
            text += &if nth == 0 { format!("\n{title}:\n") } else { String::new() };
            let seeds = match seeds {
                Some((0, _)) => " (no seeds were found)".into(),
                Some((seeds, Some(edges))) => format!(" (seeds: {seeds}, which reach {edges} edges)"),
                Some((seeds, None)) => format!(" (seeds: {seeds})"),
                None => String::new(),
            };
            _ = writeln!(text, "  {}{seeds}\n    {}", one_line(name), one_line(description));
        }
    }
    let written = Vec::from_iter(written.iter().map(|path| path.display().to_string()));
    let next_title = if targets.is_empty() { "Once there is a harness" } else { "Next" };
    for (title, lines) in [("Written", &written), ("Notes", notes), (next_title, next)]
        .into_iter()
        .filter(|part| !part.1.is_empty())
    {
        _ = writeln!(text, "\n{title}:");
        lines.iter().for_each(|line| _ = writeln!(text, "  {}", one_line(line)));
    }
    printable(&text)
}

/// Sets the project up, and prints a summary.
pub(crate) fn run(_: &Options) -> Result<Outcome> {
    ensure!(which::which("zip").is_ok(), "the build script packs the seeds with zip, which is not installed");
    write!(stdout(), "{}", text(&kraken_init::run(cpus(), start_progress)?))?;
    Ok(Outcome::Clean)
}
