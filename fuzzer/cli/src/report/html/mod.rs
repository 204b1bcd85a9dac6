//! The report: one page that needs no script, no other file and no network.

mod plot;

use std::collections::BTreeMap;

use anyhow::Result;
use askama::Template;
use kraken_manager::coverage::{Blocker, Coverage, SourceFile};
use kraken_manager::workdir::metrics::{COLLISIONS, EDGES, Metric, SPEED, WORKERS};
use kraken_manager::workdir::{Contribution, Finding, Sample, Status};
use kraken_os::text::{printable, shell_word};
use kraken_sync::format::runs::NodeStatus;

use crate::ui::{figures, nodes};

/// How much is shown of a finding's input, of its report, and of the findings.
const MAX_INPUT: usize = 256;
const MAX_REPORT: usize = 16 << 10;
const MAX_FINDINGS: usize = 500;

/// What there is to say of how a campaign went.
pub(crate) enum Course {
    History(Vec<Sample>),
    Nodes(Vec<NodeStatus>),
}

/// A part of a whole.
#[derive(Debug, Clone, Copy)]
struct Share(f64, f64);

impl Share {
    fn of_lines(lines: &BTreeMap<u32, u64>) -> Self {
        Self(lines.values().filter(|&&inputs| inputs > 0).count() as f64, lines.len() as f64)
    }

    fn percent(&self) -> String {
        format!("{:.0}%", if self.1 > 0.0 { 100.0 * self.0 / self.1 } else { 0.0 })
    }
}

struct Strategy {
    name: String,
    purpose: &'static str,
    executions: u64,
    time: Share,
    inputs: Share,
    edges: Share,
}

struct FindingRow {
    finding: Finding,
    command: String,
    size: usize,
    input: String,
    report: String,
}

struct File {
    path: String,
    lines: Share,
    /// Each with its first line.
    functions: Vec<(u32, String, Share)>,
}

/// The template escapes every value but the plots.
#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    status: &'a Status,
    figures: Vec<(&'static str, String)>,
    plots: Vec<(Metric, String)>,
    /// In their place for a fleet: the rows, and how many more there are.
    nodes: Option<(Vec<[String; 10]>, usize)>,
    strategies: Vec<Strategy>,
    findings: Vec<FindingRow>,
    unlisted: usize,
    /// Why there are no blockers and files.
    lack: Option<String>,
    blockers: Vec<Blocker>,
    /// The folder that all files are in.
    root: String,
    files: Vec<File>,
}

impl Page<'_> {
    fn name(&self) -> &str {
        self.status.target.rsplit('/').next().unwrap_or_default()
    }

    fn relative<'t>(&self, place: &'t str) -> &'t str {
        place.strip_prefix(&self.root).unwrap_or(place)
    }

    /// Likewise, with at most one folder.
    fn brief<'t>(&self, place: &'t str) -> &'t str {
        let place = self.relative(place);
        place.rmatch_indices('/').nth(1).map_or(place, |(slash, _)| &place[slash + 1..])
    }
}

/// What the stage called `name` does, in a few words.
fn purpose_of(name: &str) -> &'static str {
    match name {
        "mutate" => "random changes, splices and tokens",
        "solve" => "puts compared values into the input",
        "climb" => "steers a computed value towards a constant",
        "sweep" => "tries every value of a byte",
        "trim" => "shortens inputs, so that the others run faster",
        "added" => "the stages of an engine of your own",
        _ => "",
    }
}

fn strategies(status: &Status) -> Vec<Strategy> {
    let share = |one: &Contribution, part: fn(&Contribution) -> f64| {
        Share(part(one), status.strategies.values().map(part).sum())
    };
    let mut rows: Vec<Strategy> = (status.strategies.iter())
        .map(|(name, one)| Strategy {
            name: name.clone(),
            purpose: purpose_of(name),
            executions: one.executions,
            time: share(one, |one| one.seconds),
            inputs: share(one, |one| one.new_inputs as f64),
            edges: share(one, |one| one.edges as f64),
        })
        .collect();
    rows.sort_by(|a, b| b.edges.0.total_cmp(&a.edges.0));
    rows
}

fn entry(finding: Finding, options: &str) -> FindingRow {
    let (input, report) = (finding.input().unwrap_or_default(), finding.report());
    FindingRow {
        command: format!("kraken repro {}{options}", shell_word(&finding.path)),
        size: input.len(),
        input: input[..input.len().min(MAX_INPUT)].escape_ascii().to_string(),
        report: report[report.ceil_char_boundary(report.len().saturating_sub(MAX_REPORT))..].into(),
        finding,
    }
}

/// Those with the most lines left come first.
fn files(sources: BTreeMap<String, SourceFile>) -> Vec<File> {
    let file = |(path, source): (String, SourceFile)| {
        let functions =
            source.functions.into_iter().map(|((line, name), lines)| (line, name, Share::of_lines(&lines)));
        File { path, lines: Share::of_lines(&source.lines), functions: functions.collect() }
    };
    let mut files: Vec<File> = sources.into_iter().map(file).collect();
    files.sort_by_key(|file| (file.lines.0 - file.lines.1) as i64);
    files
}

fn common_folder(files: &[File]) -> String {
    let first = files.first().map_or("", |file| &file.path);
    let folders = first.rmatch_indices('/').map(|(end, _)| &first[..=end]);
    folders
        .filter(|folder| folder.len() > 1)
        .find(|folder| files.iter().all(|file| file.path.starts_with(folder)))
        .unwrap_or_default()
        .into()
}

pub(crate) fn render(
    status: &Status,
    course: Course,
    findings: Vec<Finding>,
    coverage: Result<Coverage>,
) -> Result<String> {
    let (plots, nodes, options) = match course {
        Course::History(history) => {
            let plot = |metric: Metric| {
                plot::plot(&history, &metric, metric.key == WORKERS.key).map(|svg| (metric, svg))
            };
            ([EDGES, SPEED, WORKERS, COLLISIONS].into_iter().map(plot).collect::<Result<_>>()?, None, "")
        }
        Course::Nodes(all) => (Vec::new(), Some(nodes::rows(&all)), " --target TARGET"),
    };
    let files = coverage.as_ref().map(|coverage| files(coverage.files())).unwrap_or_default();
    let page = Page {
        status,
        figures: figures(status),
        plots,
        nodes,
        strategies: strategies(status),
        unlisted: findings.len().saturating_sub(MAX_FINDINGS),
        findings: findings.into_iter().take(MAX_FINDINGS).map(|finding| entry(finding, options)).collect(),
        blockers: coverage.as_ref().map(Coverage::blockers).unwrap_or_default(),
        lack: coverage.err().map(|error| format!("{error:#}")),
        root: common_folder(&files),
        files,
    };
    Ok(printable(&page.render()?))
}
