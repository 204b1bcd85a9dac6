//! `kraken report` writes a campaign's HTML report, its coverage, its blockers, or what it has reached of a change.

mod measure;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kraken_coverage::change::Change;
use kraken_coverage::{ChangedLines, NoLines, SourceCoverage, lcov};
use kraken_os::text::shell_word;
use kraken_targets::spec::Choices;
use kraken_targets::usage_error::UsageError;
use kraken_workdir::{Finding, Workspace};
use libafl_kraken::limits::MAX_WORKERS;
use log::warn;
use measure::Measuring;

use crate::args::run_args::RunArgs;
use crate::args::source::{Source, SourceArgs};
use crate::args::values::up_to;
use crate::outcome::Outcome;
use crate::report::blockers;
use crate::report::change::ChangeReport;
use crate::report::html::{self, Activity};
use crate::ui::json_text;

const DEFAULT_PAGE: &str = "kraken-report.html";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken report work -o report.html
  kraken report work --blockers
  kraken report work --diff origin/main --markdown
  kraken report work --lcov -o lcov.info
  kraken report s3://bucket/campaign --target ./target")]
/// The options of `kraken report`.
pub(crate) struct Options {
    #[command(flatten)]
    source: SourceArgs,
    /// The file to write [default: kraken-report.html; with --lcov, --blockers or --diff, standard output]
    #[arg(short = 'o', long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Instead of the page, write the coverage as an lcov tracefile
    #[arg(long)]
    lcov: bool,
    /// Instead of the page, list the branches that hold back the most code
    #[arg(long, group = "listing", conflicts_with = "lcov")]
    blockers: bool,
    /// Instead of the page, say which lines are reached of those that have changed since this git revision, or in this patch
    #[arg(long, value_name = "REV|PATCH", group = "listing", conflicts_with = "lcov")]
    diff: Option<PathBuf>,
    /// With --blockers or --diff, write JSON
    #[arg(long, requires = "listing")]
    json: bool,
    /// With --diff, write Markdown for a comment
    #[arg(long, requires = "diff", conflicts_with_all = ["json", "blockers"])]
    markdown: bool,
    /// The target to measure the corpus on, or a project's folder of targets [default: the one last fuzzed in the work folder]
    #[arg(long, value_name = "PATH")]
    target: Option<PathBuf>,
    /// The processes to run [default: the CPUs that this process may use]
    #[arg(short = 'j', long = "jobs", value_name = "N", value_parser = up_to(MAX_WORKERS))]
    processes: Option<usize>,
    #[command(flatten)]
    run_args: RunArgs,
}

/// Measures what the campaign in `source` reaches of `change`.
fn report_change(mut source: Source, change: &Change, measuring: Measuring) -> Result<ChangeReport> {
    let findings = source.findings()?;
    let mut lines = ChangedLines::of(change);
    let measured = measuring.each(source, |name, mut coverage| {
        let own = findings.iter().filter(|finding| name.is_empty() || finding.targets().contains(name));
        // The lines of an older finding have the numbers of another build.
        let current = own.filter(|finding| finding.record.state.is_open() && finding.is_from_present_build());
        current.for_each(|finding| coverage.add_failure(&finding.details.frames));
        lines.add(change, &coverage);
    });
    match measured {
        Ok(true) => {}
        Err(error) if !error.is::<NoLines>() => return Err(error),
        _ => lines.add_unmeasured(),
    }
    Ok(ChangeReport::new(change, lines, findings))
}

/// The text on `change` for the end of a campaign in the work `folder`, which has had these `choices` and so many `processes`.
pub(crate) fn summarise_change(
    folder: &Path,
    change: &Change,
    choices: &Choices,
    processes: usize,
) -> Result<String> {
    let measuring = Measuring { choices, processes: Some(processes) };
    Ok(report_change(Source::Folder(Workspace::open(folder)?), change, measuring)?.text())
}

/// Measures the corpus, and makes the report in the chosen form.
fn make(options: &Options) -> Result<String> {
    let mut source = options.source.open()?;
    let measuring = Measuring {
        choices: &options.run_args.choices(options.target.as_deref()).map_err(UsageError)?,
        processes: options.processes,
    };
    let measure = |source| {
        let mut union = SourceCoverage::default();
        measuring.each(source, |name, coverage| union.add(name, &coverage, !options.lcov)).map(|_| union)
    };
    if let Some(named) = &options.diff {
        let report = report_change(source, &Change::read(named).map_err(UsageError)?, measuring)?;
        return Ok(if options.json {
            json_text(&report.json())
        } else if options.markdown {
            report.markdown()
        } else {
            report.text()
        });
    }
    if options.lcov {
        let files = measure(source)?.files;
        ensure!(!files.is_empty(), "the target has no line numbers: build it with -g");
        return Ok(lcov(&files));
    }
    let status = source.status()?;
    let workspace = if let Source::Folder(workspace) = &source { Some(workspace.clone()) } else { None };
    let take_blockers = |coverage: &mut SourceCoverage| {
        let mut listed = coverage.take_blockers();
        blockers::locate(&mut listed, workspace.as_ref(), status.name());
        listed
    };
    if options.blockers {
        let mut coverage = measure(source)?;
        ensure!(coverage.has_flow, blockers::NEED_PLUGIN);
        let listed = take_blockers(&mut coverage);
        let json = || json_text(&serde_json::json!({ "blockers": listed, "uncalled": coverage.uncalled() }));
        return Ok(if options.json { json() } else { blockers::text(&listed, &coverage.uncalled()) });
    }
    let mut findings = source.findings()?;
    Finding::sort_by_urgency(&mut findings);
    let activity = source.history().map_or_else(|| Activity::Nodes(source.nodes()), Activity::History);
    let mut coverage = match measure(source) {
        // The page has much to show without the target, unless the user has named a wrong one.
        Err(error) if error.is::<UsageError>() && options.target.is_some() => return Err(error),
        coverage => coverage.inspect_err(|error| warn!("the page has no coverage or blockers: {error:#}")),
    };
    let listed = coverage.as_mut().map(take_blockers).unwrap_or_default();
    html::render(&status, activity, findings, coverage, listed)
}

/// Writes the report to its file, or to standard output.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let is_page = !options.lcov && !options.blockers && options.diff.is_none();
    if is_page
        && options.output.is_none()
        && std::fs::read(DEFAULT_PAGE).is_ok_and(|there| !html::is_page(&there))
    {
        bail!(UsageError(anyhow!(
            "{DEFAULT_PAGE} is not a report of Kraken's: name the file to write with -o"
        )));
    }
    let text = make(options)?;
    match options.output.clone().or(is_page.then(|| DEFAULT_PAGE.into())) {
        Some(path) => {
            std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!("wrote {}", shell_word(&path));
        }
        None => stdout().write_all(text.as_bytes())?,
    }
    Ok(Outcome::Clean)
}
