//! One finding, whole: as text for a terminal, or as an issue in Markdown.

use std::fmt::Write;

use kraken_os::text::{command_line, one_line, printable, shell_word};
use kraken_targets::config::Config;
use kraken_targets::facts::GENERATED;
use kraken_triage::stacks::{Stack, stacks_of};
use kraken_triage::typed_value;
use kraken_workdir::{Assessment, Bisection, Commit, Finding, FindingState, Rate, Revision};
use libafl_kraken::arguments::split;

use super::{markdown, plain_run};
use crate::ui::current_folder_prefix;

/// The most that is shown of an input, of a stack and of a report.
const MAX_INPUT: usize = 256;
const MAX_FRAMES: usize = 16;
const MAX_REPORT: usize = 16 << 10;
/// The most commits that are named, if a search has left several.
const MAX_COMMITS: usize = 5;

/// Makes text from a target or a user fit for a page.
type Quote = fn(&str) -> String;

/// `text` with paths from the current folder.
fn relative(text: &str) -> String {
    Some(current_folder_prefix())
        .filter(|here| here.len() > 2)
        .map_or(text.into(), |here| text.replace(&here, ""))
}

/// What has happened, in a sentence.
pub(crate) fn sentence(finding: &Finding, quote: Quote) -> String {
    let worst = finding.worst();
    let place = worst.frames.first().map(|frame| {
        let line = frame.place().map(|place| format!(" at {}", quote(&relative(&place)))).unwrap_or_default();
        format!(" in {}{line}", quote(&frame.function))
    });
    format!("The target {}{}.", worst.assessment().deed, place.unwrap_or_default())
}

fn commits(commits: &[Commit], quote: Quote) -> Option<String> {
    let named = commits
        .iter()
        .take(MAX_COMMITS)
        .map(|Commit { hash, subject }| quote(&format!("{hash:.12} {subject}")));
    let start =
        if commits.len() > 1 { format!("one of {} commits, such as ", commits.len()) } else { String::new() };
    (!commits.is_empty()).then(|| start + &Vec::from_iter(named).join(", "))
}

/// The facts about `finding`, each with its label.
fn facts(finding: &Finding, quote: Quote) -> Vec<(&'static str, String)> {
    let Finding { details, record, .. } = finding;
    let Assessment { cwe, .. } = finding.worst().assessment();
    let Bisection { introduced, fixed, .. } = Bisection::of(finding);
    let revision = details.code.as_ref().and_then(|code| code.revision.as_ref()).map(
        |Revision { commit, is_modified }| {
            format!(
                "{}{}",
                quote(&format!("{commit:.12}")),
                if *is_modified { ", with changes that were not committed" } else { "" }
            )
        },
    );
    let runs = details
        .replays
        .map(|Rate { failures, runs }| format!(", in {failures} of {runs} runs"))
        .unwrap_or_default();
    let needs = finding
        .conditions()
        .map(|conditions| conditions.needs().join(", "))
        .filter(|needs| !needs.is_empty());
    let others = finding.signatures.len() - 1;
    // The first signature has the message of its first input, which may have been shortened since.
    let message = if finding.worst().key == finding.signature().key {
        &details.message
    } else {
        &finding.worst().message
    };
    let all = [
        ("Severity", Some(format!("{}, CWE-{cwe}", finding.severity_in_words()))),
        ("Message", Some(quote(&relative(message)))),
        ("State", Some(finding.state_in_words())),
        ("Reason", record.reason.as_deref().map(quote)),
        ("Evidence", record.evidence.as_ref().map(|evidence| quote(&relative(evidence)))),
        ("Reproduces", Some(format!("{}{runs}", finding.recurrence()))),
        (
            "Arguments",
            Some(finding.arguments())
                .filter(|words| !words.is_empty())
                .map(|words| quote(&command_line(&words))),
        ),
        ("Needs", needs.as_deref().map(quote)),
        (
            "Signatures",
            (others > 0).then(|| format!("this and {others} more, which have other callers or accesses")),
        ),
        ("Shown by", Some(quote(&finding.sightings_in_words()))),
        ("Harness", finding.is_from_generated_harness().then(|| GENERATED.into())),
        (if record.state == FindingState::Fixed { "Last shown at" } else { "Revision" }, revision),
        ("Brought by", commits(&introduced, quote)),
        ("Removed by", commits(&fixed, quote)),
        ("First seen", Some(format!("{}, and {} times in all", quote(&details.first_seen), details.hits))),
    ];
    all.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

/// The titles and the texts of the stacks and the input of `finding`.
fn exhibits(finding: &Finding) -> Vec<(String, String)> {
    let stack = |Stack { title, frames }| {
        let mut text = String::new();
        for (frame, source) in frames.iter().take(MAX_FRAMES) {
            _ = writeln!(text, "{}", one_line(&relative(&frame.to_string())));
            source.iter().for_each(|source| _ = writeln!(text, "    {:.160}", one_line(source)));
        }
        if frames.len() > MAX_FRAMES {
            _ = writeln!(text, "and {} more frames", frames.len() - MAX_FRAMES);
        }
        (format!("{title} here"), text)
    };
    let mut all = Vec::from_iter(stacks_of(finding).into_iter().map(stack));
    match (finding.why_input_stays(), finding.input()) {
        (None, Ok(input)) => {
            let input = split(&input).0;
            let rest = if input.len() > MAX_INPUT { ", and begins so" } else { "" };
            all.push((
                format!("The input has {} bytes{rest}", input.len()),
                input[..input.len().min(MAX_INPUT)].escape_ascii().to_string(),
            ));
            all.extend(
                typed_value::saved(finding)
                    .map(|value| ("The harness reads it as".into(), format!("{value:.4000}"))),
            );
        }
        (reason, _) => {
            all.push(("The input is not shown".into(), reason.unwrap_or("it cannot be read".into())))
        }
    }
    all
}

/// The page for a terminal. Its command gets these further `options`.
pub(crate) fn text(finding: &Finding, options: &str) -> String {
    let mut text = format!("{}\n{}\n\n", one_line(&finding.id), sentence(finding, one_line));
    facts(finding, one_line)
        .iter()
        .for_each(|(label, value)| _ = writeln!(text, "  {:<14} {value}", label.to_lowercase()));
    let command = finding
        .has_inputs()
        .then(|| ("To reproduce it".into(), format!("kraken repro {}{options}", shell_word(&finding.path))));
    for (title, exhibit) in exhibits(finding).into_iter().chain(command) {
        _ = writeln!(text, "\n{title}:");
        exhibit.lines().for_each(|line| _ = writeln!(text, "  {line}"));
    }
    printable(&text)
}

/// The issue. The project's `config` may say how the target is built.
pub(crate) fn issue(finding: &Finding, config: &Config) -> String {
    use markdown::{block, code};
    let place = finding
        .worst()
        .frames
        .first()
        .map(|frame| format!(" in {}", code(&frame.function)))
        .unwrap_or_default();
    let mut text =
        format!("## {}{place}\n\n{}\n\n", code(finding.worst().kind.word()), sentence(finding, code));
    facts(finding, code).iter().for_each(|(label, value)| _ = writeln!(text, "- **{label}:** {value}"));
    exhibits(finding)
        .iter()
        .for_each(|(title, exhibit)| _ = writeln!(text, "\n{title}:\n\n{}", block(exhibit)));
    if let Some(input) = finding.input().ok().filter(|_| finding.why_input_stays().is_none()) {
        _ = writeln!(text, "\n### To reproduce it\n\n{}", block(&plain_run::script(finding, &input, config)));
        let report = relative(&finding.report());
        let report = &report[report.ceil_char_boundary(report.len().saturating_sub(MAX_REPORT))..];
        _ = writeln!(
            text,
            "\n<details><summary>What the target printed</summary>\n\n{}\n\n</details>",
            block(report)
        );
    }
    text + &format!("\nFound by fuzzing with Kraken, as {}.\n", code(&finding.id))
}
