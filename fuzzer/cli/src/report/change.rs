//! What a campaign has reached of a change, as text, as Markdown and as JSON.

use std::fmt::Write;

use kraken_coverage::change::Change;
use kraken_coverage::{ChangedLines, LineState};
use kraken_os::text::one_line;
use kraken_workdir::Finding;
use serde_json::{Value, json};

use super::markdown::code;
use crate::ui::current_folder_prefix;

/// A comment lists at most so many lines, and as many findings. GitHub takes 65,536 characters.
const MAX_IN_COMMENT: usize = 100;

/// The state of each changed line, and the open findings.
#[derive(Debug)]
pub(crate) struct ChangeReport {
    /// Each line's file, number and state.
    lines: Vec<(String, u32, LineState)>,
    /// The same for each place at which code was deleted, and none put instead.
    deletions: Vec<(String, u32, LineState)>,
    /// See [`Change::unseen`].
    unseen: Vec<String>,
    findings: Vec<Finding>,
}

/// The word for `state` in JSON.
fn word_for(state: &LineState) -> &'static str {
    match state {
        LineState::NotBuilt => "not-built",
        LineState::Unknown => "unknown",
        LineState::NoCode => "no-code",
        LineState::Unreached | LineState::NotCalled(_) | LineState::Blocked(_) => "unreached",
        LineState::Reached => "reached",
    }
}

/// Says what keeps inputs from a line that is in `state`. Text from the target goes through `quote`.
fn obstacle(state: &LineState, quote: fn(&str) -> String) -> Option<String> {
    match state {
        LineState::Unreached => Some("no input gets there".into()),
        LineState::NotCalled(function) => Some(format!("no input gets to a call of {}", quote(function))),
        LineState::Blocked(branch) => {
            let here = current_folder_prefix();
            let place = branch.frame.place().unwrap_or_else(|| branch.frame.function.clone());
            let details =
                branch.source.iter().chain(&branch.compared).map(|text| format!(", {}", quote(text)));
            Some(format!(
                "blocked at {}{}",
                quote(place.strip_prefix(&here).unwrap_or(&place)),
                details.collect::<String>()
            ))
        }
        LineState::NotBuilt | LineState::Unknown | LineState::NoCode | LineState::Reached => None,
    }
}

impl ChangeReport {
    pub(crate) fn new(change: &Change, changed: ChangedLines, mut findings: Vec<Finding>) -> Self {
        findings.retain(|finding| finding.record.state.is_open());
        Finding::sort_by_urgency(&mut findings);
        findings.sort_by_key(|finding| finding.record.is_old == Some(true));
        let deletions = changed.deletions();
        let lines = changed.lines.into_iter().flat_map(|(file, lines)| {
            lines.into_iter().map(move |(line, state)| (file.clone(), line, state))
        });
        Self { lines: lines.collect(), deletions, unseen: change.unseen.clone(), findings }
    }

    fn count(&self, wanted: &LineState) -> usize {
        self.lines.iter().filter(|(.., state)| state == wanted).count()
    }

    /// `FILE:LINE` and the obstacle of each line that has code and is not reached.
    fn unreached(&self, quote: fn(&str) -> String) -> Vec<String> {
        let entry = |(file, line, state): &(String, u32, LineState)| {
            Some(format!("{}  {}", quote(&format!("{file}:{line}")), obstacle(state, quote)?))
        };
        self.lines.iter().filter_map(entry).collect()
    }

    /// `FILE:LINE` of each place at which code was deleted, and whether it was reached.
    fn deleted(&self, quote: fn(&str) -> String) -> Vec<String> {
        let entry = |(file, line, state): &(String, u32, LineState)| {
            let words = obstacle(state, quote).map(|obstacle| format!("not reached: {obstacle}"));
            let words = words.unwrap_or_else(|| word_for(state).replace('-', " "));
            format!("{}  {words}", quote(&format!("{file}:{line}")))
        };
        self.deletions.iter().map(entry).collect()
    }

    /// The lists that follow the counts, with their headings.
    fn lists(&self, quote: fn(&str) -> String) -> [(&str, Vec<String>); 4] {
        [
            ("Findings", self.verdicts(quote)),
            ("Not seen", self.unseen.iter().map(|part| quote(part)).collect()),
            ("Code was deleted before these lines", self.deleted(quote)),
            ("Not reached", self.unreached(quote)),
        ]
    }

    /// The files from which no target has any code.
    fn files_not_built(&self) -> Vec<&str> {
        let mut files = Vec::from_iter(
            self.lines.iter().filter(|(.., state)| *state == LineState::NotBuilt).map(|(file, ..)| &**file),
        );
        files.dedup();
        files
    }

    /// The sentences that sum it up.
    fn counts(&self, quote: fn(&str) -> String) -> Vec<String> {
        const MAX_FILES: usize = 10;
        let reached = self.count(&LineState::Reached);
        let files = self.files_not_built();
        let names = Vec::from_iter(files.iter().copied().take(MAX_FILES).map(quote)).join(", ");
        let more = if files.len() > MAX_FILES { " and others" } else { "" };
        let optional = [
            (self.count(&LineState::NoCode), "changed lines have no code".into()),
            (
                self.count(&LineState::NotBuilt),
                format!(
                    "changed lines are in files that are not built, or that only declare things and macros: {names}{more}"
                ),
            ),
            (
                self.count(&LineState::Unknown),
                "changed lines may be in a target whose lines cannot be measured".into(),
            ),
        ];
        let first = format!(
            "{reached} of {} changed lines with code were reached",
            reached + self.unreached(quote).len()
        );
        let rest = optional
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what): (usize, String)| format!("{count} {what}"));
        let [reached, all] = [
            self.deletions.iter().filter(|(.., state)| *state == LineState::Reached).count(),
            self.deletions.len(),
        ];
        let deletions =
            (all > 0).then(|| format!("{reached} of {all} places at which code was deleted were reached"));
        [first].into_iter().chain(deletions).chain(rest).collect()
    }

    /// Each open finding, and whether the change is to blame.
    fn verdicts(&self, quote: fn(&str) -> String) -> Vec<String> {
        let verdict = |finding: &Finding| {
            let word = finding
                .record
                .is_old
                .map_or(finding.record.state.word(), |is_old| if is_old { "old" } else { "new" });
            format!(
                "{word}: {}  {}  {}",
                quote(&finding.id),
                finding.severity_in_words(),
                quote(&finding.title())
            )
        };
        self.findings.iter().map(verdict).collect()
    }

    pub(crate) fn text(&self) -> String {
        let mut text = self.counts(one_line).join("\n") + "\n";
        for (heading, entries) in self.lists(one_line).into_iter().rev() {
            entries.first().iter().for_each(|_| _ = writeln!(text, "{}:", heading.to_lowercase()));
            entries.iter().for_each(|entry| _ = writeln!(text, "  {entry}"));
        }
        text
    }

    pub(crate) fn markdown(&self) -> String {
        let mut text = format!("### Fuzzing this change\n\n{}.\n", self.counts(code).join(". "));
        for (heading, entries) in self.lists(code) {
            entries.first().iter().for_each(|_| _ = writeln!(text, "\n#### {heading}\n"));
            entries.iter().take(MAX_IN_COMMENT).for_each(|entry| _ = writeln!(text, "- {entry}"));
            if entries.len() > MAX_IN_COMMENT {
                _ = writeln!(
                    text,
                    "- and {} more, which `kraken report --diff` lists",
                    entries.len() - MAX_IN_COMMENT
                );
            }
        }
        text
    }

    pub(crate) fn json(&self) -> Value {
        let line = |(file, line, state): &(String, u32, LineState)| {
            let blocker = if let LineState::Blocked(branch) = state { Some(branch) } else { None };
            let uncalled = if let LineState::NotCalled(function) = state { Some(function) } else { None };
            json!({ "file": file, "line": line, "state": word_for(state), "blocker": blocker, "uncalled": uncalled })
        };
        let finding = |finding: &Finding| json!({ "id": finding.id, "state": finding.record.state, "old": finding.record.is_old });
        json!({
            "reached": self.count(&LineState::Reached),
            "unreached": self.unreached(one_line).len(),
            "no_code": self.count(&LineState::NoCode),
            "not_built": self.count(&LineState::NotBuilt),
            "unknown": self.count(&LineState::Unknown),
            "deletions": Vec::from_iter(self.deletions.iter().map(line)),
            "unseen": self.unseen,
            "lines": Vec::from_iter(self.lines.iter().map(line)),
            "findings": Vec::from_iter(self.findings.iter().map(finding)),
        })
    }
}
