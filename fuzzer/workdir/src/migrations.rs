//! Reads what *early* releases have stored. They recorded no conditions and no `id_frames`, and gave some bugs other ids.
//!
//! Their rules cut a kind after its first word, took C names such as `f` for the codes of types, counted some of the
//! standard library's frames as the target's, followed the callers of more helpers, and without a sanitizer took a stack overflow
//! for a `sigsegv`.

use std::path::Path;

use anyhow::Result;
use kraken_targets::conditions::Conditions;

use crate::source_paths::{is_toolchain_file, normalised};
use crate::{Bug, Details, Finding, Frame, Status, WorkDir};

/// Whether `kind` is the one that a finding has `saved`.
pub fn is_same_kind(saved: &str, kind: &str) -> bool {
    saved == kind
        || (saved, kind) == ("sigsegv", "stack-overflow")
        || !saved.contains('-') && kind.split('-').next() == Some(saved)
}

fn is_same_function(saved: &Frame, frame: &Frame) -> bool {
    saved.function == frame.function
        || saved.function == addr2line::demangle_auto((&frame.function).into(), None)
}

/// Whether `bug`, which the finding's own input shows, is the one in `saved`. Its lines may have moved.
pub fn is_shown_by_own_input(saved: &Details, bug: &Bug) -> bool {
    let has_function = |frame| saved.frames.iter().any(|saved| is_same_function(saved, frame));
    // A race has two stacks, and only one is saved.
    is_same_kind(&saved.kind, &bug.kind)
        && (saved.frames.is_empty()
            || bug.kind.starts_with("data-race")
            || bug.frames.first().is_some_and(has_function))
}

fn is_foreign(frame: &Frame) -> bool {
    is_toolchain_file(&normalised(&frame.file))
}

/// Whether `saved` was placed in the standard library, where the failures of several bugs may have met.
pub fn may_hold_several(saved: &Details) -> bool {
    saved.frames.first().is_some_and(|frame| is_foreign(frame) || frame.file.is_empty())
}

/// Whether `saved` is an early finding, and has the very frames that identify `bug`.
pub(crate) fn has_frames_of(saved: &Details, bug: &Bug) -> bool {
    let is_hang = ["timeout", "out-of-memory"].contains(&&*bug.kind);
    let is_same = |(saved, frame): (&Frame, &Frame)| {
        is_same_function(saved, frame)
            && Path::new(&saved.file).file_name() == Path::new(&frame.file).file_name()
            && (is_hang || bug.kind == "stack-overflow" || saved.line == frame.line)
    };

    let frames: Vec<&Frame> = saved.frames.iter().filter(|frame| !is_foreign(frame)).collect();
    let wanted = &bug.frames[..bug.id_frames.min(bug.frames.len())];
    saved.id_frames.is_none()
        && is_same_kind(&saved.kind, &bug.kind)
        && (1..=frames.len()).contains(&wanted.len())
        && frames.into_iter().zip(wanted).all(is_same)
}

impl Finding {
    /// Folds each of `findings` into an early one for the same bug, which another node may have saved.
    pub fn without_repeats(findings: Vec<Self>) -> Vec<Self> {
        let (mut kept, newer): (Vec<Self>, Vec<Self>) =
            findings.into_iter().partition(|one| one.details.id_frames.is_none());
        let old = kept.len();
        for finding in newer {
            let Details { kind, frames, id_frames, hits, .. } = finding.details.clone();
            let bug = Bug {
                kind,
                id: finding.id.clone(),
                message: String::new(),
                frames,
                id_frames: id_frames.unwrap_or(0),
            };
            match kept[..old].iter_mut().find(|old| old.is(&bug)) {
                Some(Self { details, .. }) => {
                    details.hits = details.hits.saturating_add(hits);
                    details.aliases.push(bug.id);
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

    /// Reads words of the form `FUNCTION:LINE`. A function called `std` is in a header of the standard library.
    fn frames(text: &str) -> Vec<Frame> {
        let frame = |word: &str| {
            let (function, line) = word.split_once(':').unwrap();
            let file = if function == "std" { "/usr/lib/../include/gthr.h" } else { "/src/a.c" };
            Frame { function: function.into(), file: file.into(), line: line.parse().unwrap() }
        };
        text.split(' ').map(frame).collect()
    }

    #[test]
    fn a_bug_is_known_by_the_frames_that_identify_it_now() {
        for (old_kind, old, kind, new, expected) in [
            ("undefined-behavior", "get32:4 header:9", "undefined-behavior", "get32:4", true),
            ("undefined-behavior", "get32:4 header:9", "undefined-behavior", "get32:5", false),
            ("sigabrt", "die:4 header:9", "sigabrt", "die:4 footer:20", false),
            ("data", "float:3", "data-race", "f:3", true),
            ("timeout", "std:700 flush:3", "timeout", "flush:4", true),
            ("timeout", "std:700 flush:3", "timeout", "parse:3", false),
            ("sigsegv", "parse:3", "sigabrt", "parse:3", false),
        ] {
            let mut saved = Details { kind: old_kind.into(), frames: frames(old), ..Details::default() };
            let bug = Bug { frames: frames(new), id_frames: frames(new).len(), ..Bug::example(kind, "") };
            assert_eq!(has_frames_of(&saved, &bug), expected, "{old} and {new}");
            saved.id_frames = Some(1);
            assert!(!has_frames_of(&saved, &bug));
        }
    }
}
