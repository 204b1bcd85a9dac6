//! What a campaign has reached of a change, as text, as Markdown and as JSON.

use std::fmt::Write;

use kraken_coverage::change::Change;
use kraken_coverage::{ChangedLines, LineState};
use kraken_os::text::one_line;
use kraken_workdir::Finding;
use serde_json::{Value, json};

use crate::ui::current_folder_prefix;

/// A comment lists at most so many lines, and as many findings. GitHub takes 65,536 characters.
const MAX_IN_COMMENT: usize = 100;

/// The state of each changed line, and the open findings.
#[derive(Debug)]
pub(crate) struct ChangeReport {
    /// Each line's file, number and state.
    lines: Vec<(String, u32, LineState)>,
    /// The places at which lines were only deleted.
    deletions: usize,
    findings: Vec<Finding>,
}

/// Makes a code span of `text`, in which no character has a meaning.
fn code(text: &str) -> String {
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
    format!("{fence} {} {fence}", one_line(text))
}

/// Says what keeps inputs from a line that is in `state`. Text from the target goes through `quote`.
fn obstacle(state: &LineState, quote: fn(&str) -> String) -> Option<String> {
    match state {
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
        LineState::NotBuilt | LineState::NoCode | LineState::Reached => None,
    }
}

impl ChangeReport {
    pub(crate) fn new(
        change: &Change,
        ChangedLines(files): ChangedLines,
        mut findings: Vec<Finding>,
    ) -> Self {
        findings.retain(|finding| finding.record.state.is_open());
        findings.sort_by_key(|finding| finding.record.is_old == Some(true));
        let lines = files.into_iter().flat_map(|(file, lines)| {
            lines.into_iter().map(move |(line, state)| (file.clone(), line, state))
        });
        Self {
            lines: lines.collect(),
            deletions: change.files.values().map(|file| file.deletions.len()).sum(),
            findings,
        }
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
            (self.deletions, "places have only had lines deleted".into()),
        ];
        let first = format!(
            "{reached} of {} changed lines with code were reached",
            reached + self.unreached(quote).len()
        );
        let rest = optional
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what): (usize, String)| format!("{count} {what}"));
        [first].into_iter().chain(rest).collect()
    }

    /// Each open finding, and whether the change is to blame.
    fn verdicts(&self, quote: fn(&str) -> String) -> Vec<String> {
        let verdict = |finding: &Finding| {
            let word = finding
                .record
                .is_old
                .map_or(finding.record.state.word(), |is_old| if is_old { "old" } else { "new" });
            format!("{word}: {}  {}", quote(&finding.id), quote(&finding.title()))
        };
        self.findings.iter().map(verdict).collect()
    }

    pub(crate) fn text(&self) -> String {
        let mut text = self.counts(one_line).join("\n") + "\n";
        for (heading, entries) in
            [("not reached", self.unreached(one_line)), ("findings", self.verdicts(one_line))]
        {
            entries.first().iter().for_each(|_| _ = writeln!(text, "{heading}:"));
            entries.iter().for_each(|entry| _ = writeln!(text, "  {entry}"));
        }
        text
    }

    pub(crate) fn markdown(&self) -> String {
        let mut text = format!("### Fuzzing this change\n\n{}.\n", self.counts(code).join(". "));
        for (heading, entries) in [("Findings", self.verdicts(code)), ("Not reached", self.unreached(code))] {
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
            let (word, blocker, uncalled) = match state {
                LineState::NotBuilt => ("not-built", None, None),
                LineState::NoCode => ("no-code", None, None),
                LineState::NotCalled(function) => ("unreached", None, Some(function)),
                LineState::Blocked(branch) => ("unreached", Some(branch), None),
                LineState::Reached => ("reached", None, None),
            };
            json!({ "file": file, "line": line, "state": word, "blocker": blocker, "uncalled": uncalled })
        };
        let finding = |finding: &Finding| json!({ "id": finding.id, "state": finding.record.state, "old": finding.record.is_old });
        json!({
            "reached": self.count(&LineState::Reached),
            "unreached": self.unreached(one_line).len(),
            "no_code": self.count(&LineState::NoCode),
            "not_built": self.count(&LineState::NotBuilt),
            "lines": Vec::from_iter(self.lines.iter().map(line)),
            "findings": Vec::from_iter(self.findings.iter().map(finding)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_code_span() {
        assert_eq!(code("a<b>"), "` a<b> `");
        assert_eq!(code("``@x` [y]"), "``` ``@x` [y] ```");
        assert!(!code("a\n\n# b").contains('\n'));
    }
}
