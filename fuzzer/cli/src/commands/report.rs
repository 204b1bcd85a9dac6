//! `kraken report` writes a campaign's HTML report, its coverage or its blockers.

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_manager::coverage::{Blocker, Coverage, SourceCoverage, lcov};
use kraken_manager::project::discovery::NamedBuilds;
use kraken_manager::usage_error::UsageError;
use kraken_os::text::{one_line, shell_word};
use libafl_kraken::limits::MAX_WORKERS;
use log::warn;

use crate::args::run_args::RunArgs;
use crate::args::source::{Source, SourceArgs};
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
    /// The target to measure the corpus on, or a project's folder of targets [default: the one last fuzzed in the work folder]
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
    for (Blocker { frame, source, inputs, blocks, lines, compared, .. }, rank) in blockers.iter().zip(1..) {
        _ = writeln!(text, "{rank:>2}. {}", one_line(&frame.to_string()));
        _ = writeln!(
            text,
            "    {blocks} blocks and {lines} lines lie behind it, and {inputs} inputs reach it"
        );
        source.iter().chain(compared).for_each(|line| _ = writeln!(text, "    {}", one_line(line)));
    }
    text
}

/// Measures the corpus of one target's campaign, on the target `named` or else on the one last fuzzed.
fn measure(options: &Options, source: Source, named: Option<&Path>) -> Result<Coverage> {
    let latest = source.conditions(named).map_err(UsageError)?;
    let replayer = options.run_args.setup(named, &latest, &latest).map_err(UsageError)?.replayer;
    let processes = options.processes.unwrap_or_else(cpus);
    let coverage =
        source.into_corpus().and_then(|corpus| Coverage::of(&corpus, &replayer, processes, start_progress));
    replayer.target.close();
    coverage
}

/// Measures every target of `source`. A project's target that cannot be measured is left out with a warning.
fn measure_all(options: &Options, source: Source) -> Result<SourceCoverage> {
    let is_project = source.is_project();
    let named = options
        .target
        .as_deref()
        .filter(|_| is_project)
        .map(NamedBuilds::of)
        .transpose()
        .map_err(UsageError)?;
    let mut union = SourceCoverage::default();
    let mut errors = Vec::new();
    for (name, source) in source.into_targets() {
        let path = match &named {
            Some(named) => named.path(&name, None).map(Some).context("--target has no build of it"),
            None => Ok(options.target.as_deref()),
        };
        match path.and_then(|path| measure(options, source, path)) {
            Ok(coverage) => union.add(&name, &coverage, !options.lcov),
            Err(error) => errors.push((name, error)),
        }
    }
    if union.targets().is_empty() {
        let (name, error) = errors.into_iter().next().context("no target has been fuzzed yet")?;
        return Err(if is_project {
            error.context(format!("no target can be measured, such as {name}"))
        } else {
            error
        });
    }
    errors.iter().for_each(|(name, error)| warn!("the coverage leaves out {name}: {error:#}"));
    Ok(union)
}

/// Measures the corpus, and writes the report in the chosen form.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let mut source = options.source.open()?;
    let status = source.status()?;
    let is_page = !options.lcov && !options.blockers;
    let findings = if is_page { source.findings()? } else { Vec::new() };
    let activity = source.history().map_or_else(|| Activity::Nodes(source.nodes()), Activity::History);
    let coverage = match measure_all(options, source) {
        // The page has much to show without the target, unless the user has named a wrong one.
        Err(error) if error.is::<UsageError>() && options.target.is_some() => return Err(error),
        coverage => coverage,
    };
    let text = if options.lcov {
        let files = coverage?.files;
        ensure!(!files.is_empty(), "the target has no line numbers: build it with -g");
        lcov(&files)
    } else if options.blockers {
        format_blockers(&coverage?.take_blockers())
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
