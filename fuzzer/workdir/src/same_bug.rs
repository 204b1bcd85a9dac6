//! Decides which findings of different targets and builds are one bug. `docs/projects.md` gives the rules.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::{Finding, FindingState, Frame, Likeness, Sighting, Signature};

/// Whether two signatures from the same sources are one bug, though no input has been seen to show both.
fn is_same(a: &Signature, b: &Signature) -> bool {
    let is_same_line = |(a, b): (&Frame, &Frame)| a == b && a.line > 0;
    let is_on_same_lines =
        !a.frames.is_empty() && !b.frames.is_empty() && a.place().iter().zip(b.place()).all(is_same_line);
    a.groups_with(b) || a.kind != b.kind && is_on_same_lines && a.has_way_of(b)
}

/// A finding, and the ids that its input gives on other builds.
struct Candidate {
    finding: Finding,
    other_builds: BTreeMap<String, String>,
}

impl Candidate {
    /// The signatures that it stands for. Those that are gone may be on lines that now have another bug.
    fn signatures(&self) -> impl Iterator<Item = &Signature> + Clone {
        let is_fixed = self.finding.record.state == FindingState::Fixed;
        let own = self.finding.signatures.iter().filter(move |kept| is_fixed || !kept.is_gone);
        own.filter(|kept| !kept.is_companion).map(|kept| &kept.signature)
    }

    /// Whether its input has been seen to show `other`, or the cause of that, on another build of its target.
    fn shows(&self, other: &Self) -> bool {
        let has_id = |id: &String| {
            other.finding.id == *id
                || other.other_builds.values().any(|cause| cause == id)
                || other.signatures().any(|signature| signature.id == *id)
        };
        self.finding.targets() == other.finding.targets() && self.other_builds.values().any(has_id)
    }

    /// Whether it has the place of `other`. Harnesses have the same function names, and nothing is known of a failure that has no stack.
    fn has_place_of(&self, other: &Self) -> bool {
        let is_same_target = self.finding.targets() == other.finding.targets();
        let is_harness = |frame: &Frame| ["LLVMFuzzerTestOneInput", "main"].contains(&&*frame.function);
        let is_ignored = [self, other].iter().any(|one| one.finding.record.state == FindingState::Ignored);
        // What was ignored for one caller says nothing of another.
        let needs_callers = [self, other]
            .map(|one| one.finding.record.state == FindingState::Ignored)
            .iter()
            .filter(|is| **is)
            .count()
            == 1
            && [self, other].iter().all(|one| !one.finding.signatures[0].is_for_all_callers);
        let is_one = |(a, b): (&Signature, &Signature)| {
            (is_same_target
                || a.frames.first().is_some_and(|frame| !is_harness(frame) || !frame.file.is_empty()))
                && (is_same(a, b)
                    || !a.key.is_empty()
                        && a.may_have_become(b)
                        && a.frames.first().map(|frame| &frame.file)
                            == b.frames.first().map(|frame| &frame.file))
                && (!is_ignored || a.compare_places(b) == Likeness::Same)
                && (!needs_callers || a.has_callers_of(b))
        };
        self.signatures().flat_map(|a| other.signatures().map(move |b| (a, b))).any(is_one)
    }

    /// Whether it belongs to `group`, whose first finding stands for the bug.
    fn belongs_to(&self, group: &[Self]) -> bool {
        // Triage has already told the findings of one folder and build apart. A store has all builds in one folder.
        let origin = |one: &Self| {
            (
                one.finding.path.parent().map(Path::to_owned),
                one.finding.seen_in.first().map(|own| own.build.clone()),
            )
        };
        let is_from_elsewhere = group.iter().all(|other| origin(other) != origin(self));
        group.iter().any(|other| self.shows(other))
            || is_from_elsewhere && group.iter().any(|other| self.has_place_of(other) || other.shows(self))
    }
}

/// Makes one finding of a `group`. It is the first, with the hits and the sightings of all.
fn combine(group: Vec<Candidate>) -> Option<Finding> {
    let mut all = group.into_iter();
    let mut first = all.next()?.finding;
    for Candidate { finding, .. } in all {
        // No input can say whether a late crash is gone, so the bug that has explained it does.
        let is_late = finding.is_explained();
        let Finding { id, details, record, seen_in, .. } = finding;
        if !is_late {
            first.record = first.record.joined(record);
        }
        first.details.hits = first.details.hits.saturating_add(details.hits);
        first.details.first_seen = details.first_seen.min(first.details.first_seen);
        first.details.aliases.extend([id].into_iter().chain(details.aliases));
        first.seen_in.extend(seen_in);
    }
    Some(first)
}

/// Returns each bug among `findings` once, the oldest first. Each must have its [`Finding::seen_in`].
///
/// The finding that stands for a bug is the first that is not fixed and has a sanitizer's report, since that says the most.
pub fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let mut candidates: Vec<Candidate> = findings
        .into_iter()
        .map(|finding| Candidate { other_builds: finding.other_builds(), finding })
        .collect();
    candidates.sort_by_cached_key(|Candidate { finding, .. }| {
        (
            finding.record.state == FindingState::Fixed,
            finding.details.kind.is_signal()
                || finding.details.kind.is_over_limit()
                || finding.is_explained(),
            finding.details.first_seen.clone(),
            finding.path.clone(),
        )
    });
    let mut groups: Vec<Vec<Candidate>> = Vec::new();
    for candidate in candidates {
        match groups.iter_mut().find(|group| candidate.belongs_to(group)) {
            Some(group) => group.push(candidate),
            None => groups.push(vec![candidate]),
        }
    }
    let mut merged: Vec<Finding> = groups.into_iter().filter_map(combine).collect();
    merged.sort_by(|a, b| (&a.details.first_seen, &a.id).cmp(&(&b.details.first_seen, &b.id)));
    let mut ids = HashSet::new();
    for finding in merged.iter_mut().filter(|finding| !ids.insert(finding.id.clone())) {
        let target = finding.seen_in.first().map_or("", |Sighting { target, .. }| target);
        finding.id = format!("{}.{target}", finding.id);
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a finding from a target, a build and the [example](Signature::example) of a signature.
    fn finding(text: &str) -> Finding {
        let [target, build, signature] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let finding = Finding::example(signature);
        let path = std::path::PathBuf::from(format!("/missing/{target}/{}", finding.id));
        let sighting = Sighting { target: target.into(), build: Some(build.into()), path: path.clone() };
        Finding { path, seen_in: vec![sighting], ..finding }
    }

    #[test]
    fn one_fault_at_one_place_is_one_finding_and_nothing_else_is() {
        for (findings, expected) in [
            (&["a address leak f:1", "b address leak f:1"][..], "leak-f1*2"),
            (
                &["a address leak file=json/a.c f:1", "b address leak file=xml/a.c f:1"],
                "leak-f1*1 leak-f1.b*1",
            ),
            (&["a address leak f:1 text=7", "b address leak f:2 text=7"], "leak-f1*2"),
            (&["a none sigsegv f:1", "b address heap-buffer-overflow f:1 g:9"], "heap-buffer-overflow-f1*2"),
            (
                &["a address sigsegv f:1", "a undefined undefined-behavior f:1 says=null~pointer"],
                "undefined-behavior-f1*2",
            ),
            (
                &["a address sigsegv f:1", "a undefined undefined-behavior f:1"],
                "sigsegv-f1*1 undefined-behavior-f1*1",
            ),
            (
                &["a none sigsegv f:1", "a address heap-buffer-overflow f:2"],
                "heap-buffer-overflow-f2*1 sigsegv-f1*1",
            ),
            (&["a none timeout f:1", "a address leak f:1"], "leak-f1*1 timeout-f1*1"),
            (&["a address sigsegv f:1", "a address double-free f:1"], "double-free-f1*1 sigsegv-f1*1"),
            (
                &["a none sigabrt file=a/f.c main:1", "b none sigabrt file=b/f.c main:1"],
                "sigabrt-main1*1 sigabrt-main1.b*1",
            ),
            (&["a none sigabrt main:1", "b none sigabrt main:1"], "sigabrt-main1*2"),
            (&["a none exit", "a address exit", "b none exit"], "exit*2 exit.b*1"),
        ] {
            let merged = merge(findings.iter().copied().map(finding).collect());
            let words = merged.iter().map(|finding| format!("{}*{}", finding.id, finding.details.hits));
            assert_eq!(Vec::from_iter(words).join(" "), expected, "{findings:?}");
        }
    }

    #[test]
    fn an_ignored_finding_takes_in_no_other_bug_from_its_line() {
        for (other, is_gone, expected) in [("read", false, 1), ("write", false, 2), ("read", true, 2)] {
            let mut ignored = finding("a address sigsegv f:1 read");
            ignored.record.state = FindingState::Ignored;
            ignored.signatures[0].is_gone = is_gone;
            assert_eq!(
                merge(vec![ignored, finding(&format!("b address sigsegv f:1 {other}"))]).len(),
                expected
            );
        }
    }
}
