//! `kraken report` writes a campaign's HTML report, its coverage or its blockers.

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kraken_manager::coverage::{Blocker, Coverage, lcov};
use kraken_manager::usage_error::UsageError;
use kraken_os::text::{one_line, shell_word};
use libafl_kraken::limits::MAX_WORKERS;
use log::warn;

use crate::args::run_args::RunArgs;
use crate::args::source::SourceArgs;
use crate::args::values::{cpus, up_to};
use crate::outcome::Outcome;
use crate::report::html;
use crate::report::html::Activity;
use crate::ui::start_progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken report work -o report.html
  kraken report work --blockers
  kraken report work --lcov -o lcov.info
  kraken report s3://bucket/campaign --target ./target")]
/// The options of `kraken report`.
pub(crate) struct Options {
    #[command(flatten)]
    source: SourceArgs,
    /// The file to write [default: kraken-report.html; with --lcov or --blockers, standard output]
    #[arg(short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// Instead of the page, write the coverage as an lcov tracefile
    #[arg(long)]
    lcov: bool,
    /// Instead of the page, list the branches that hold back the most code
    #[arg(long, conflicts_with = "lcov")]
    blockers: bool,
    /// The target to measure the corpus on [default: the one last fuzzed in the work folder]
    #[arg(long, value_name = "PATH")]
    target: Option<PathBuf>,
    /// The processes to run [default: the CPUs that this process may use]
    #[arg(short = 'j', value_name = "N", value_parser = up_to(MAX_WORKERS))]
    processes: Option<usize>,
    #[command(flatten)]
    run_args: RunArgs,
}

fn format_blockers(blockers: &[Blocker]) -> String {
    let mut text = String::from(if blockers.is_empty() {
        "every way out of every reached branch is taken\n"
    } else {
        ""
    });
    for (Blocker { frame, source, inputs, blocks, lines, compared }, rank) in blockers.iter().zip(1..) {
        _ = writeln!(text, "{rank:>2}. {}", one_line(&frame.to_string()));
        _ = writeln!(
            text,
            "    {blocks} blocks and {lines} lines lie behind it, and {inputs} inputs reach it"
        );
        source.iter().chain(compared).for_each(|line| _ = writeln!(text, "    {}", one_line(line)));
    }
    text
}

/// Measures the corpus, and writes the report in the chosen form.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let mut source = options.source.open()?;
    let status = source.status()?;
    let is_page = !options.lcov && !options.blockers;
    let named = options.target.as_deref();
    let setup = source.conditions(named).and_then(|latest| options.run_args.setup(named, &latest, &latest));
    let replayer = match setup.map(|setup| setup.replayer) {
        // The page has much to show without the target.
        Err(error) if !is_page || options.target.is_some() => return Err(UsageError(error).into()),
        replayer => replayer,
    };
    let findings = if is_page { source.findings()? } else { Vec::new() };
    let activity = source.nodes().map_or_else(|| Activity::History(source.history()), Activity::Nodes);
    let coverage = replayer.and_then(|replayer| {
        Coverage::of(
            &source.into_corpus()?,
            &replayer,
            options.processes.unwrap_or_else(cpus),
            start_progress,
        )
    });
    let text = if options.lcov {
        let files = coverage?.files();
        ensure!(!files.is_empty(), "the target has no line numbers: build it with -g");
        lcov(&files)
    } else if options.blockers {
        format_blockers(&coverage?.blockers())
    } else {
        let coverage = coverage.inspect_err(|error| warn!("the page has no coverage or blockers: {error:#}"));
        html::render(&status, activity, findings, coverage)?
    };
    match options.output.clone().or(is_page.then(|| "kraken-report.html".into())) {
        Some(path) => {
            std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!("wrote {}", shell_word(&path));
        }
        None => stdout().write_all(text.as_bytes())?,
    }
    Ok(Outcome::Clean)
}
