//! Reads findings that were stored without signatures. Each gets a signature that has no key, which its inputs replace when
//! they are next run.
//!
//! *Early* findings also lack their conditions and `id_frames`, and may have other ids. Their rules cut a kind after its first word, took C names such as `f` for the codes of types, counted some of the
//! standard library's frames as the target's, followed the callers of more helpers, and without a sanitizer took a stack overflow
//! for a `sigsegv`.

use anyhow::Result;
use kraken_targets::conditions::Conditions;
use kraken_targets::{FailureKind, crash_report};

use crate::source_paths::{is_toolchain_file, normalised};
use crate::{
    Details, Finding, FindingState, Frame, KeptSignature, Lateness, Rate, Reproduces, Signature, Status,
    WorkDir,
};

/// The fewest replays that can have led to this word.
pub(crate) fn rate_of(reproduces: Reproduces) -> Rate {
    let (failures, runs) = match reproduces {
        Reproduces::Always => (3, 3),
        Reproduces::Sometimes => (1, 10),
        Reproduces::AfterEarlierInputs => (1, 1),
        Reproduces::Never => (0, 3),
    };
    Rate { failures, runs }
}

/// The signatures of a `finding` that has none stored. The first has all its inputs.
pub fn signatures_of(finding: &Finding) -> Vec<KeptSignature> {
    let Details { kind, message, frames, id_frames, companions, .. } = finding.details.clone();
    let report = finding.report();
    let lateness = if crash_report::tells_of_corruption(&report) { Lateness::Surely } else { Lateness::No };
    let id_frames = id_frames.unwrap_or(0);
    let own = Signature {
        kind,
        id: finding.id.clone(),
        message,
        frames,
        id_frames,
        lateness,
        ..Signature::default()
    };
    let own = own.with_access_in(&report);
    let is_for_all_callers = finding.record.state == FindingState::Ignored;
    let mut first = KeptSignature { is_for_all_callers, ..KeptSignature::first(own, "") };
    let later = finding.path.join("more").read_dir().into_iter().flatten().flatten();
    first.inputs.extend(later.map(|file| format!("more/{}", file.file_name().display())));
    let companion = |id| KeptSignature {
        signature: Signature { kind: FailureKind::Leak, id, ..Signature::default() },
        inputs: vec!["original".into()],
        is_companion: true,
        ..KeptSignature::default()
    };
    [first].into_iter().chain(companions.into_iter().map(companion)).collect()
}

/// Whether `kind` is the one that a finding has `saved`.
fn is_same_kind(saved: &FailureKind, kind: &FailureKind) -> bool {
    saved == kind
        || (saved, kind) == (&FailureKind::Sigsegv, &FailureKind::StackOverflow)
        || kind.word().split('-').next() == Some(saved.word())
}

fn is_same_function(saved: &Frame, frame: &Frame) -> bool {
    saved.function == frame.function
        || saved.function == addr2line::demangle_auto((&frame.function).into(), None)
}

/// Whether `shown`, which the finding's own input shows, is the `saved` bug. Its lines may have moved, and today's rules may
/// place it further in or further out.
pub(crate) fn is_shown_by_own_input(saved: &Signature, shown: &Signature) -> bool {
    let is_saved = |frame: &Frame| saved.frames.iter().any(|saved| is_same_function(saved, frame));
    let is_shown = |saved: &Frame| shown.frames.iter().any(|frame| is_same_function(saved, frame));
    let own = saved.frames.iter().find(|frame| !is_foreign(frame)).filter(|frame| frame.is_named());
    let may_be_deeper = saved.kind.is_deliberate() || saved.kind.is_over_limit();
    let is_at_place = shown.kind.is_race()
        || own.is_none_or(|own| shown.frames.first().is_some_and(is_saved) || may_be_deeper && is_shown(own));
    (is_same_kind(&saved.kind, &shown.kind) || saved.has_way_of(shown)) && is_at_place
        || saved.lateness == Lateness::Surely && shown.is_checked_access()
        // A call through a wild pointer used to end ASan's report before its stack.
        || saved.kind == FailureKind::Exit && saved.frames.is_empty() && shown.kind == FailureKind::Sigsegv
}

fn is_foreign(frame: &Frame) -> bool {
    is_toolchain_file(&normalised(&frame.file))
}

/// Whether the `saved` signature has the very frames that are the place of `shown`.
pub(crate) fn has_frames_of(saved: &Signature, shown: &Signature) -> bool {
    let is_anywhere_in_function = shown.kind.is_over_limit() || shown.kind == FailureKind::StackOverflow;
    let is_same = |(saved, frame): (&Frame, &Frame)| {
        is_same_function(saved, frame)
            && saved.file_name() == frame.file_name()
            && (is_anywhere_in_function || saved.line == frame.line)
    };
    let frames: Vec<&Frame> = saved.frames.iter().filter(|frame| !is_foreign(frame)).collect();
    let is_at = |skipped: usize| {
        (1..=frames.len() - skipped).contains(&shown.place().len())
            && frames[skipped..].iter().copied().zip(shown.place()).all(is_same)
    };
    // Today a logger is no place, and an exception is placed where it was first thrown.
    let most_skipped =
        if shown.kind.is_deliberate() && saved.message == shown.message { frames.len() } else { 0 };
    let is_further_in = !shown.class.is_empty()
        && saved.message == shown.message
        && frames
            .first()
            .is_some_and(|saved| shown.frames.iter().any(|frame| is_same_function(saved, frame)));
    is_same_kind(&saved.kind, &shown.kind) && ((0..=most_skipped).any(is_at) || is_further_in)
}

impl Finding {
    /// Folds each of `findings` into an early one for the same bug, which another node may have saved.
    pub fn without_repeats(findings: Vec<Self>) -> Vec<Self> {
        let (mut kept, newer): (Vec<Self>, Vec<Self>) =
            findings.into_iter().partition(|one| one.details.id_frames.is_none());
        let old = kept.len();
        for finding in newer {
            let is_same = |old: &&mut Self| {
                old.details.aliases.contains(&finding.id)
                    || has_frames_of(old.signature(), finding.signature())
            };
            match kept[..old].iter_mut().find(is_same) {
                Some(Self { details, .. }) => {
                    details.hits = details.hits.saturating_add(finding.details.hits);
                    details.aliases.push(finding.id);
                }
                None => kept.push(finding),
            }
        }
        kept.sort_by(|a, b| a.details.first_seen.cmp(&b.details.first_seen));
        kept
    }
}

impl WorkDir {
    /// The conditions of the latest run. An early run wrote none, so they may have to come from its status.
    pub fn conditions(&self) -> Result<Conditions> {
        let Status { target, arguments, suffix, timeout_seconds, rss_limit_mb, .. } = self.status()?;
        let recorded = Conditions::read(&self.root).filter(|conditions| conditions.target == target);
        Ok(recorded
            .unwrap_or_else(|| Conditions::basic(target, arguments, suffix, timeout_seconds, rss_limit_mb)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bug_is_known_by_the_frames_that_identify_it_now() {
        for (old, new, expected) in [
            ("undefined-behavior get32:4 header:9", "undefined-behavior get32:4", true),
            ("undefined-behavior get32:4 header:9", "undefined-behavior get32:5", false),
            ("sigabrt die:4 header:9", "sigabrt die:4 footer:20", false),
            ("data float:3", "data-race f:3", true),
            ("timeout file=/usr/lib/../include/gthr.h std:700 file=a.c flush:3", "timeout flush:4", true),
            ("timeout file=/usr/lib/../include/gthr.h std:700 file=a.c flush:3", "timeout parse:3", false),
            ("sigsegv parse:3", "sigabrt parse:3", false),
        ] {
            let shown = Signature::example(new);
            let shown = Signature { id_frames: shown.frames.len(), ..shown };
            assert_eq!(has_frames_of(&Signature::example(old), &shown), expected, "{old} and {new}");
        }
    }

    #[test]
    fn its_own_input_may_show_a_bug_on_another_line_and_under_other_rules() {
        for (old, new, expected) in [
            ("sigsegv parse:3 main:9", "sigsegv parse:7", true),
            ("sigsegv parse:3 main:9", "sigsegv other:7 parse:3", false),
            ("exception parse:3 run:9", "exception date:7 parse:3", true),
            ("sigabrt flush:3 width:9", "sigabrt width:9", true),
            ("sigsegv", "stack-overflow print:1", true),
            ("sigsegv", "sigabrt print:1", false),
        ] {
            assert_eq!(
                is_shown_by_own_input(&Signature::example(old), &Signature::example(new)),
                expected,
                "{old}"
            );
        }
    }
}
