//! The report: one page that needs no script, no other file and no network.

mod listing;
mod next_step;
mod plot;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use askama::Template;
use kraken_coverage::{Blocker, LineCounts, SourceCoverage, SourceFile, UncalledFunction, read_source};
use kraken_os::text::command_line;
use kraken_os::text::{printable, shell_word};
use kraken_policy::roles::Role;
use kraken_sync::format::runs::NodeStatus;
use kraken_triage::typed_value;
use kraken_workdir::metrics::{COLLISIONS, EDGES, Metric, SPEED, WORKERS};
use kraken_workdir::{Contribution, Finding, Frame, Sample, Severity, Status, TargetStatus};
use libafl_kraken::arguments::split;

use self::next_step::{NextStep, Situation};
use crate::ui::{figures, nodes, targets};

/// The most bytes that are shown of a finding's input.
const MAX_INPUT: usize = 256;
/// The most bytes that are shown of a finding's report, from its end.
const MAX_REPORT: usize = 16 << 10;
/// The most findings that are shown.
const MAX_FINDINGS: usize = 500;

/// The most bytes of source that are shown, of all files together.
const MAX_SOURCE: usize = 24 << 20;

/// How the campaign went: a work folder has metrics over time, and one target's store has the status of each node.
pub(crate) enum Activity {
    History(Vec<Sample>),
    Nodes(Option<Vec<NodeStatus>>),
}

/// A part of a whole.
#[derive(Debug, Clone, Copy)]
struct Fraction {
    part: f64,
    whole: f64,
}

impl Fraction {
    fn of_lines(lines: &BTreeMap<u32, u64>) -> Self {
        Self { part: lines.values().filter(|&&inputs| inputs > 0).count() as f64, whole: lines.len() as f64 }
    }

    fn percent(&self) -> String {
        format!("{:.0}%", if self.whole > 0.0 { 100.0 * self.part / self.whole } else { 0.0 })
    }
}

/// What one stage or role has cost and found, as shares of all.
struct WorkRow {
    name: String,
    purpose: &'static str,
    executions: u64,
    time: Fraction,
    inputs: Fraction,
    edges: Fraction,
}

/// One finding, with the command that reproduces it.
struct FindingRow {
    finding: Finding,
    command: String,
    arguments: String,
    size: usize,
    input: String,
    value: Option<String>,
    report: String,
}

/// One target of a project.
struct TargetRow<'a> {
    target: &'a TargetStatus,
    /// The cells in the order of [`targets::HEAD`].
    cells: [String; targets::HEAD.len()],
    /// Its lines, if it has been measured.
    lines: Option<LineCounts>,
}

/// The coverage of one source file.
struct FileRow {
    path: String,
    lines: Fraction,
    functions: Vec<FunctionRow>,
    /// Its annotated source, or why that is not shown.
    listing: Result<Vec<Vec<listing::Piece>>, &'static str>,
}

/// The coverage of one function.
struct FunctionRow {
    name: String,
    /// The line on which it begins.
    line: u32,
    lines: Fraction,
}

/// The values for `templates/report.html`, which escapes all of them but the plots.
#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    status: &'a Status,
    figures: Vec<(&'static str, String)>,
    plots: Vec<(Metric, String)>,
    /// The table that a fleet has in the place of the plots.
    nodes: Option<nodes::NodeTable>,
    /// There are none for one build of one target.
    targets: Vec<TargetRow<'a>>,
    /// The lines of all files.
    lines: Fraction,
    stages: Vec<WorkRow>,
    roles: Vec<WorkRow>,
    findings: Vec<FindingRow>,
    unlisted: usize,
    /// How many findings of each severity are open, the worst first.
    open: Vec<(Severity, usize)>,
    /// Why there are no blockers and files.
    coverage_error: Option<String>,
    /// See [`SourceCoverage::has_flow`].
    has_flow: bool,
    blockers: Vec<Blocker>,
    uncalled: Vec<UncalledFunction>,
    /// The folder that all files are in.
    root: String,
    files: Vec<FileRow>,
}

impl Page<'_> {
    fn next_step(&self) -> NextStep {
        Situation {
            has_open_finding: !self.open.is_empty(),
            quiet_share: self.status.seconds_since_new_edge / self.status.seconds,
            blocked: self
                .blockers
                .first()
                .filter(|first| first.minor.is_none())
                .map_or(0, |first| first.blocks),
            uncalled: self.uncalled.first().map_or(0, |first| first.blocks),
        }
        .next_step()
    }

    fn findings_of(&self, role: &str) -> u64 {
        self.status.roles.get(role).map_or(0, |role| role.findings)
    }

    /// The id of the element that shows `line` of `file`, if the page has that file's source.
    fn anchor(&self, file: &str, line: &u32) -> Option<String> {
        let index = self.files.iter().position(|row| row.path == file && row.listing.is_ok())?;
        (*line > 0).then(|| format!("f{index}l{line}"))
    }

    fn relative<'t>(&self, place: &'t str) -> &'t str {
        place.strip_prefix(&self.root).unwrap_or(place)
    }

    /// Like [`Self::relative`], but with at most one folder.
    fn short_path<'t>(&self, place: &'t str) -> &'t str {
        let place = self.relative(place);
        place.rmatch_indices('/').nth(1).map_or(place, |(slash, _)| &place[slash + 1..])
    }
}

/// What the stage called `name` does, in a few words.
fn purpose_of_stage(name: &str) -> &'static str {
    match name {
        "mutate" => "random changes, splices and tokens",
        "solve" => "puts compared values into the input",
        "checksums" => "finds checksums, which the others then repair",
        "sizes" => "finds size fields, which the others then keep right",
        "trim" => "shortens inputs, so that the others run faster",
        "added" => "the stages of an engine of your own",
        _ => "",
    }
}

/// What the role called `name` does. A store may have roles of another release.
fn purpose_of_role(name: &str) -> &'static str {
    Role::ALL.into_iter().find(|role| role.name() == name).map_or("", Role::purpose)
}

/// One row for each stage or role of `all`, with those that found the most edges first.
fn work_rows(all: Vec<(&String, &Contribution)>, purpose_of: fn(&str) -> &'static str) -> Vec<WorkRow> {
    let share = |one: &Contribution, part: fn(&Contribution) -> f64| Fraction {
        part: part(one),
        whole: all.iter().map(|(_, each)| part(each)).sum(),
    };
    let mut rows: Vec<WorkRow> = (all.iter())
        .map(|&(name, one)| WorkRow {
            name: name.clone(),
            purpose: purpose_of(name),
            executions: one.executions,
            time: share(one, |one| one.seconds),
            inputs: share(one, |one| one.new_inputs as f64),
            edges: share(one, |one| one.edges as f64),
        })
        .collect();
    rows.sort_by(|a, b| b.edges.part.total_cmp(&a.edges.part));
    rows
}

/// Whether `content` is a page that [`render`] has made.
pub(crate) fn is_page(content: &[u8]) -> bool {
    String::from_utf8_lossy(content)
        .lines()
        .any(|line| line.starts_with("<title>") && line.contains("Kraken"))
}

fn finding_row(finding: Finding, options: &str) -> FindingRow {
    let input = finding.input().ok().filter(|_| finding.why_input_stays().is_none()).unwrap_or_default();
    let input = split(&input).0;
    let report = finding.report();
    FindingRow {
        arguments: command_line(&finding.arguments()),
        command: format!("kraken repro {}{options}", shell_word(&finding.path)),
        size: input.len(),
        value: typed_value::saved(&finding),
        input: input[..input.len().min(MAX_INPUT)].escape_ascii().to_string(),
        report: report[report.ceil_char_boundary(report.len().saturating_sub(MAX_REPORT))..].into(),
        finding,
    }
}

/// One row for each file, with those that have the most unreached lines first. Links lead to the `linked` frames.
fn file_rows(sources: BTreeMap<String, SourceFile>, linked: &[&Frame]) -> Vec<FileRow> {
    let mut room = MAX_SOURCE;
    let file = |(path, source): (String, SourceFile)| {
        let in_file = linked.iter().filter(|frame| frame.file == path).map(|frame| frame.line);
        let anchors: BTreeSet<u32> = in_file.chain(source.functions.keys().map(|(line, _)| *line)).collect();
        let listing = read_source(&path).ok_or("The file cannot be read here.").and_then(|text| {
            room = room
                .checked_sub(text.len())
                .ok_or("The page has no room for this file's source: see --lcov.")?;
            Ok(listing::sections(&text, &source.lines, &anchors))
        });
        let functions = source.functions.into_iter().map(|((line, name), lines)| FunctionRow {
            name,
            line,
            lines: Fraction::of_lines(&lines),
        });
        FileRow { path, lines: Fraction::of_lines(&source.lines), functions: functions.collect(), listing }
    };
    let mut files: Vec<FileRow> = sources.into_iter().map(file).collect();
    files.sort_by_key(|file| (file.lines.part - file.lines.whole) as i64);
    files
}

fn common_folder(files: &[FileRow]) -> String {
    let first = files.first().map_or("", |file| &file.path);
    let folders = first.rmatch_indices('/').map(|(end, _)| &first[..=end]);
    folders
        .filter(|folder| folder.len() > 1)
        .find(|folder| files.iter().all(|file| file.path.starts_with(folder)))
        .unwrap_or_default()
        .into()
}

/// Makes the page. If `coverage` is an error, the page shows that in the place of the coverage and the blockers.
pub(crate) fn render(
    status: &Status,
    activity: Activity,
    findings: Vec<Finding>,
    mut coverage: Result<SourceCoverage>,
    blockers: Vec<Blocker>,
) -> Result<String> {
    let (plots, nodes, options) = match activity {
        Activity::History(history) => {
            let plot = |metric: Metric| {
                plot::plot(&history, &metric, metric.key == WORKERS.key).map(|svg| (metric, svg))
            };
            ([EDGES, SPEED, WORKERS, COLLISIONS].into_iter().map(plot).collect::<Result<_>>()?, None, "")
        }
        Activity::Nodes(all) => (Vec::new(), all.as_deref().map(nodes::table), " --target TARGET"),
    };
    let of_blockers = blockers.iter().map(|blocker| &blocker.branch.frame);
    let linked = Vec::from_iter(
        findings.iter().take(MAX_FINDINGS).flat_map(|finding| &finding.details.frames).chain(of_blockers),
    );
    let files = coverage
        .as_mut()
        .map(|coverage| file_rows(std::mem::take(&mut coverage.files), &linked))
        .unwrap_or_default();
    let measured = BTreeMap::from_iter(coverage.iter().flat_map(SourceCoverage::targets));
    let target_row = |target| TargetRow {
        target,
        cells: targets::row(target),
        lines: measured.get(&target.name).copied(),
    };
    let sum = |part: fn(&Fraction) -> f64| files.iter().map(|file| part(&file.lines)).sum();
    let count = |severity| {
        findings.iter().filter(|one| one.record.state.is_open() && one.severity() == severity).count()
    };
    let open = [Severity::High, Severity::Medium, Severity::Low, Severity::None]
        .map(|severity| (severity, count(severity)));
    let page = Page {
        open: open.into_iter().filter(|(_, count)| *count > 0).collect(),
        status,
        figures: figures(status),
        plots,
        nodes,
        targets: status.targets.iter().filter(|_| status.has_parts()).map(target_row).collect(),
        lines: Fraction { part: sum(|lines| lines.part), whole: sum(|lines| lines.whole) },
        stages: work_rows(status.strategies.iter().collect(), purpose_of_stage),
        roles: work_rows(
            status.roles.iter().map(|(name, role)| (name, &role.work)).collect(),
            purpose_of_role,
        ),
        unlisted: findings.len().saturating_sub(MAX_FINDINGS),
        findings: findings
            .into_iter()
            .take(MAX_FINDINGS)
            .map(|finding| finding_row(finding, options))
            .collect(),
        blockers,
        uncalled: coverage.as_ref().map(SourceCoverage::uncalled).unwrap_or_default(),
        has_flow: coverage.as_ref().is_ok_and(|coverage| coverage.has_flow),
        coverage_error: coverage.err().map(|error| format!("{error:#}")),
        root: common_folder(&files),
        files,
    };
    Ok(printable(&page.render()?))
}
