//! Decides which findings of different targets and builds are one bug. `docs/projects.md` gives the rules.

use std::collections::{BTreeMap, HashSet};

use crate::{Bug, Details, Finding, FindingState, Frame, Sighting};

/// How the C library says that it has found its heap or the stack written over.
const CORRUPTION_MESSAGES: [&str; 8] = [
    "free(): ",
    "malloc(): ",
    "realloc(): ",
    "munmap_chunk(): ",
    "double free or corruption",
    "corrupted size",
    "stack smashing detected",
    "buffer overflow detected",
];

/// A fault that different sanitizers report under different kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    BadAccess,
    Division,
}

/// What is compared of a finding or a bug.
#[derive(Debug, Clone, Copy)]
struct Symptom<'a> {
    kind: &'a str,
    message: &'a str,
    /// The frames that its id depends on.
    frames: &'a [Frame],
}

impl<'a> Symptom<'a> {
    fn new(kind: &'a str, message: &'a str, frames: &'a [Frame], id_frames: usize) -> Self {
        Self { kind, message, frames: &frames[..id_frames.max(1).min(frames.len())] }
    }

    fn of_finding(Details { kind, message, frames, id_frames, .. }: &'a Details) -> Self {
        Self::new(kind, message, frames, id_frames.unwrap_or(1))
    }

    /// Whether only a signal tells of it, and no sanitizer's check.
    fn is_signal(&self) -> bool {
        self.kind.starts_with("sig")
    }

    fn fault(&self) -> Option<Fault> {
        let is_named = |parts: &[&str], text: &str| parts.iter().any(|part| text.contains(part));
        let ubsan_says = |parts: &[&str]| self.kind == "undefined-behavior" && is_named(parts, self.message);
        if self.kind == "sigfpe" || ubsan_says(&["division by zero", "division of"]) {
            return Some(Fault::Division);
        }
        let kinds = [
            "sigsegv",
            "sigbus",
            "-overflow",
            "-underflow",
            "use-after-",
            "-free",
            "negative-size",
            "unknown-crash",
        ];
        let is_access = is_named(&kinds, self.kind)
            || ubsan_says(&["null pointer", "out of bounds", "insufficient space"]);
        is_access.then_some(Fault::BadAccess)
    }

    /// Whether both have failed on one line, from the same callers as far as both ids depend on those.
    fn has_place_of(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Frame, &Frame)| is_same_function(a, b) && a.line == b.line && a.line > 0;
        !self.frames.is_empty()
            && !other.frames.is_empty()
            && self.frames.iter().zip(other.frames).all(is_same)
    }

    /// Whether two builds that fail in these ways, on any inputs, have met one bug.
    fn matches(&self, other: &Self) -> bool {
        let is_same_fault =
            self.kind == other.kind || self.fault().is_some() && self.fault() == other.fault();
        is_same_fault && self.has_place_of(other)
    }
}

fn is_same_function(a: &Frame, b: &Frame) -> bool {
    a.function == b.function && a.file.rsplit('/').next() == b.file.rsplit('/').next()
}

/// Whether `bug`, which another build has shown on the input of `finding`, is the same bug. `report` is the finding's.
///
/// One input may hold two bugs, so it must fail at the same place. Only a build without ASan may notice a bad access
/// later than it happens.
pub fn is_shown_by(finding: &Finding, report: &str, bug: &Bug) -> bool {
    let own = Symptom::of_finding(&finding.details);
    let other = Symptom::new(&bug.kind, &bug.message, &bug.frames, bug.id_frames);
    let is_in_same_function =
        own.frames.first().zip(other.frames.first()).is_some_and(|(a, b)| is_same_function(a, b));
    let is_late_effect = own.fault() == Some(Fault::BadAccess) && is_in_same_function
        || CORRUPTION_MESSAGES.iter().any(|message| report.contains(message));
    let is_explained = own.is_signal() && !other.is_signal() && other.fault() == Some(Fault::BadAccess);
    finding.is(bug) || own.matches(&other) || is_explained && is_late_effect
}

/// Whether two findings that have one id are one bug. Harnesses have the same function names, and often the same file
/// names. An id says nothing about a failure that has no stack.
fn is_same_id_same_bug(a: &Finding, b: &Finding) -> bool {
    let in_harness = |frame: &Frame| ["LLVMFuzzerTestOneInput", "main"].contains(&&*frame.function);
    a.targets() == b.targets()
        || match (a.details.frames.first(), b.details.frames.first()) {
            (Some(a), Some(b)) => !in_harness(a) || !a.file.is_empty() && a.file == b.file,
            _ => false,
        }
}

/// A finding, and the ids that its input gives on other builds.
struct Candidate {
    finding: Finding,
    other_builds: BTreeMap<String, String>,
}

impl Candidate {
    fn build(&self) -> Option<&String> {
        self.finding.seen_in.first()?.build.as_ref()
    }

    fn has_id_of(&self, other: &Self) -> bool {
        self.finding.ids().any(|id| other.finding.ids().any(|other| id == other))
    }

    /// Whether its input has been seen to show `other` on another build of its target.
    fn shows(&self, other: &Self) -> bool {
        self.other_builds.values().any(|id| other.finding.ids().any(|other| id == other))
            && self.finding.targets() == other.finding.targets()
    }

    /// Whether it belongs to `group`, whose first finding stands for the bug.
    fn belongs_to(&self, group: &[Self]) -> bool {
        if let Some(twin) = group.iter().find(|other| self.has_id_of(other)) {
            return is_same_id_same_bug(&self.finding, &twin.finding);
        }
        let own = Symptom::of_finding(&self.finding.details);
        // One sanitizer's rules have already told its findings apart.
        let is_other_build = group.iter().all(|other| other.build() != self.build());
        group.iter().any(|other| self.shows(other))
            || is_other_build
                && own.matches(&Symptom::of_finding(&group[0].finding.details))
                && is_same_id_same_bug(&self.finding, &group[0].finding)
    }
}

/// Makes one finding of a `group`. It is the first, with the hits and the sightings of all.
fn combine(group: Vec<Candidate>) -> Option<Finding> {
    let mut all = group.into_iter().map(|candidate| candidate.finding);
    let mut first = all.next()?;
    for Finding { id, details, record, seen_in, .. } in all {
        first.record = first.record.joined(record);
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
            Symptom::of_finding(&finding.details).is_signal(),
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

    /// Makes a finding from `TARGET BUILD ID FRAME...`, where a frame is `FUNCTION:FILE:LINE`.
    fn finding(text: &str) -> Finding {
        let [target, build, id, frames @ ..] = &text.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let frame = |text: &&str| {
            let parts: Vec<&str> = text.split(':').collect();
            Frame { function: parts[0].into(), file: parts[1].into(), line: parts[2].parse().unwrap() }
        };
        let details = Details {
            kind: id.rsplit_once('-').unwrap().0.into(),
            message: if id.ends_with("null") { "load of null pointer" } else { "signed integer overflow" }
                .into(),
            frames: frames.iter().map(frame).collect(),
            id_frames: Some(frames.len()),
            hits: 1,
            ..Details::default()
        };
        let path = std::path::PathBuf::from(format!("/missing/{target}/{build}/{id}"));
        let sighting =
            Sighting { target: (*target).into(), build: Some((*build).into()), path: path.clone() };
        Finding { id: (*id).into(), path, details, record: Default::default(), seen_in: vec![sighting] }
    }

    #[test]
    fn one_fault_at_one_place_is_one_finding_and_nothing_else_is() {
        for (findings, expected) in [
            (&["a address leak-1 f:l.c:1", "b address leak-1 f:l.c:1"][..], "leak-1*2"),
            (
                &["a none sigsegv-1 f:l.c:1", "b address heap-buffer-overflow-2 f:l.c:1 g:l.c:9"],
                "heap-buffer-overflow-2*2",
            ),
            (
                &["a address sigsegv-1 f:l.c:1", "a undefined undefined-behavior-null f:l.c:1"],
                "undefined-behavior-null*2",
            ),
            (
                &["a address sigsegv-1 f:l.c:1", "a undefined undefined-behavior-2 f:l.c:1"],
                "sigsegv-1*1 undefined-behavior-2*1",
            ),
            (
                &["a none sigsegv-1 f:l.c:1", "a address heap-buffer-overflow-2 f:l.c:2"],
                "heap-buffer-overflow-2*1 sigsegv-1*1",
            ),
            (&["a none timeout-1 f:l.c:1", "a address leak-2 f:l.c:1"], "leak-2*1 timeout-1*1"),
            (
                &[
                    "a address double-free-1 f:l.c:1 g:l.c:5",
                    "a address double-free-2 f:l.c:1 h:l.c:7",
                    "a none sigsegv-3 f:l.c:1",
                ],
                "double-free-1*2 double-free-2*1",
            ),
            (
                &["a none sigabrt-1 main:a/f.c:1", "b none sigabrt-1 main:b/f.c:1"],
                "sigabrt-1*1 sigabrt-1.b*1",
            ),
            (&["a none sigabrt-1 main:f.c:1", "b none sigabrt-1 main:f.c:1"], "sigabrt-1*2"),
            (&["a none exit-1", "a address exit-1", "b none exit-1"], "exit-1*2 exit-1.b*1"),
        ] {
            let merged = merge(findings.iter().copied().map(finding).collect());
            let words = merged.iter().map(|finding| format!("{}*{}", finding.id, finding.details.hits));
            assert_eq!(Vec::from_iter(words).join(" "), expected, "{findings:?}");
        }
    }

    #[test]
    fn one_input_shows_one_bug_only_at_one_place_or_by_a_late_effect() {
        for (own, report, other, expected) in [
            ("sigsegv-1 f:l.c:9", "", "heap-buffer-overflow-2 f:l.c:3", true),
            ("sigsegv-1 g:l.c:9", "", "heap-buffer-overflow-2 f:l.c:3", false),
            ("sigabrt-1 g:l.c:9", "free(): invalid pointer", "heap-buffer-overflow-2 f:l.c:3", true),
            ("sigabrt-1 f:l.c:9", "Assertion `x' failed", "heap-buffer-overflow-2 f:l.c:3", false),
            ("undefined-behavior-1 f:l.c:9", "", "heap-buffer-overflow-2 f:l.c:3", false),
            ("heap-buffer-overflow-1 f:l.c:3", "", "sigsegv-2 f:l.c:3", true),
        ] {
            let Finding { id, details, .. } = finding(&format!("a address {other}"));
            let bug = Bug {
                kind: details.kind,
                id,
                message: details.message,
                frames: details.frames,
                id_frames: 1,
            };
            assert_eq!(
                is_shown_by(&finding(&format!("a none {own}")), report, &bug),
                expected,
                "{own}, {other}"
            );
        }
    }
}
