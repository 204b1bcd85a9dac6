//! Reads the signature of a failure from what the target printed. `docs/findings.md` gives the rules.

pub mod module;
mod place;
mod roles;
mod sources;
mod symbols;
mod traceback;

use kraken_targets::crash_report::{self, Address};
use kraken_targets::languages::Language;
use kraken_targets::traceback::Uncaught;
use kraken_targets::{FailureKind, Target};
use libafl_kraken::launcher::failure::Cause;
use module::CodeLocation;
use place::{
    MAX_HELPERS, MAX_REPORTERS, Place, count_helpers, count_reporters, freeing_frame, function_key,
    is_freed_in_same_call, looping_frame, place_panic,
};
pub use sources::has_checksum_of;
pub(crate) use sources::hash_of_line;
pub use symbols::Symbols;

use kraken_workdir::{Frame, Lateness, Signature};

/// The most frames that are kept to be shown.
const MAX_FRAMES: usize = 32;
/// The most leaks that are read from one report.
const MAX_LEAKS: usize = 64;
/// A function that has this many frames in a stack is taken to recurse.
const MIN_RECURSIVE_FRAMES: usize = 3;

/// Reads the signatures of one target's failures.
#[derive(Debug)]
pub struct Deduplicator {
    /// The target's symbols.
    pub symbols: Symbols,
    harness_caller: u64,
    has_asan: bool,
}

impl Deduplicator {
    /// Makes a deduplicator. `harness_caller` comes from the target's
    /// [`TargetInfo`](kraken_targets::info::TargetInfo).
    pub fn new(target: &Target, harness_caller: u64) -> Self {
        Self {
            symbols: Symbols::of(target),
            harness_caller,
            has_asan: target.facts.sanitizers.contains("address"),
        }
    }

    /// The locations in `stack` that are the target's own code.
    fn own_locations(&mut self, stack: &[Address]) -> Vec<CodeLocation> {
        self.symbols
            .locations(stack)
            .into_iter()
            .filter(|location| location.is_own(self.symbols.language))
            .collect()
    }

    /// The target's own locations in the first stack in `text`, with those that its language's runtime has added.
    fn stack_in(&mut self, text: &str) -> Vec<CodeLocation> {
        let mut locations = self.own_locations(&crash_report::first_stack(text, self.harness_caller));
        if let Some(traceback) = Language::all().find_map(|language| (language.requested_stack)(text)) {
            locations.retain(|_| !traceback.has_native_frames);
            let added = self.symbols.locations_in(&traceback, MAX_HELPERS + 1);
            locations.extend(added.into_iter().filter(|location| !location.is_standard));
        }
        locations
    }

    /// Reads the signatures of a failure, from how the process ended and what it printed. There is at least one, and only
    /// leaks can be several. The stacks in `output` must not be symbolised.
    pub fn signatures_of(&mut self, cause: Cause, output: &str) -> Vec<Signature> {
        let message = self.symbols.secrets.mask(&crash_report::headline(cause, output));
        let blank = Signature { kind: crash_report::kind(cause, output), message, ..Signature::default() };
        if let Some(uncaught) = crash_report::uncaught(cause, output) {
            let mut place = self.place_of_uncaught(&uncaught);
            // Without frames, an exception is known by its type, and a panic by its message.
            let text = place.text.or_else(|| uncaught.class.is_empty().then(|| blank.message.clone()));
            place.text = Some(text.unwrap_or_default() + uncaught.class);
            return vec![self.signature_at(place, Signature { class: uncaught.class.into(), ..blank }, &[])];
        }
        let report = crash_report::last_report(output).unwrap_or_default();
        let leaks = if blank.kind == FailureKind::Leak { crash_report::leaks(report) } else { Vec::new() };
        // Either thread may be the one that comes second.
        let other_access = report.split_once("\n  Previous ").filter(|_| blank.kind.is_race());
        let mut parts = if leaks.is_empty() { vec![report] } else { leaks };
        parts.extend(
            other_access.map(|(_, rest)| rest).filter(|rest| !rest.contains("failed to restore the stack")),
        );
        let mut signatures: Vec<Signature> = Vec::new();
        for part in parts.into_iter().take(MAX_LEAKS) {
            let signature = self.native_signature(cause, blank.clone(), output, part);
            if signatures.iter().all(|known| known.key != signature.key) {
                signatures.push(signature);
            }
        }
        if other_access.is_some() {
            signatures.sort_by_key(|signature| (signature.frames.is_empty(), signature.id.clone()));
            signatures.truncate(1);
        }
        signatures
    }

    /// Completes `signature` with its `place`, and with the stack that has `freed` its memory.
    fn signature_at(
        &mut self,
        Place { locations, id_frames, text }: Place,
        mut signature: Signature,
        freed: &[CodeLocation],
    ) -> Signature {
        let Signature { kind, access, class, .. } = &signature.clone();
        // Where it is in its function, and so in a cycle of calls, is chance.
        let is_anywhere = kind.is_over_limit() || *kind == FailureKind::StackOverflow;
        let depth = if kind.is_race() || *kind == FailureKind::StackOverflow {
            1
        } else {
            id_frames + Signature::CALLERS
        };
        let line = |(index, CodeLocation { frame, site, .. }): (usize, &CodeLocation)| match frame.line {
            _ if is_anywhere && index < id_frames => frame.file.clone(),
            0 => format!("{frame} {site}"),
            _ => frame.to_string(),
        };
        let stacks = [(&locations[..], depth), (freed, Signature::CALLERS)];
        let stacks =
            stacks.map(|(stack, depth)| Vec::from_iter(stack.iter().take(depth).enumerate().map(line)));
        signature.id = Signature::id_of(kind, &text.unwrap_or_default());
        signature.key = Signature::id_of(kind, &format!("{} {access:?} {class} {stacks:?}", signature.id));
        signature.id_frames = id_frames;
        if !is_anywhere {
            signature.sites =
                locations.iter().take(depth).map(|location| self.symbols.site_of(location)).collect();
        }
        signature.module =
            locations.first().map(|location| self.symbols.library_of(location)).unwrap_or_default();
        let frames = locations.into_iter().take(MAX_FRAMES).map(|CodeLocation { frame, site, .. }| {
            if frame.function.is_empty() { Frame { function: site, ..frame } } else { frame }
        });
        Signature { frames: frames.collect(), ..signature }
    }

    /// Places a panic or an exception that has a traceback.
    fn place_of_uncaught(&mut self, uncaught: &Uncaught) -> Place {
        let locations = self.symbols.locations_in(&uncaught.traceback, MAX_REPORTERS + 2);
        if let Some(recursive_frame) =
            uncaught.is_overflow.then(|| self.recursive_frame(&locations)).flatten()
        {
            return Place::function(locations, recursive_frame);
        }
        let reporters = count_reporters(&locations, &[]);
        let inner =
            reporters + locations[reporters..].iter().take_while(|location| location.is_standard).count();
        let id_frames = 1 + inner + count_helpers(&locations[inner..], false, None);
        Place::chain(locations, id_frames, reporters)
    }

    /// Places a hang in the function that holds its loop. If the harness waits for another thread, that is the thread's.
    fn place_of_hang(&mut self, output: &str, locations: Vec<CodeLocation>) -> Place {
        let [own, mut other] =
            [(locations, false), (Vec::new(), true)].map(|(mut locations, in_other_thread)| {
                let samples = Vec::from_iter(
                    crash_report::samples(output, in_other_thread).map(|sample| self.stack_in(sample)),
                );
                if locations.is_empty() {
                    locations =
                        samples.iter().rfind(|sample| !sample.is_empty()).cloned().unwrap_or_default();
                }
                self.measure_innermost(&mut locations);
                let index = looping_frame(&locations, &samples);
                Place::function(locations, index)
            });
        other.add(own.text.clone());
        other.locations.extend(own.locations.clone());
        if other.text.is_some() { other } else { own }
    }

    /// Replaces the `locations` at which a C++ exception has ended the process by those at which it was first thrown. A handler may
    /// also have thrown it for a cause. If it is not the handler's own, this returns the cause's text.
    fn follow_throws(&mut self, output: &str, locations: &mut Vec<CodeLocation>) -> Option<String> {
        let mut throws = crash_report::throws(output);
        let mut thrown = self.stack_in(throws.next()?);
        let mut cause_text = None;
        for cause in throws.map(|text| self.stack_in(text)).collect::<Vec<_>>() {
            if cause.iter().any(|location| thrown.first().map(function_key) == Some(function_key(location))) {
                thrown = cause;
            } else {
                cause_text = cause.first().map(function_key);
            }
        }
        // If nothing has caught it, the stack is still whole.
        let frames = |stack: &[CodeLocation]| {
            Vec::from_iter(stack.iter().take(2).map(|location| location.frame.clone()))
        };
        if !thrown.is_empty() && frames(&thrown) != frames(locations) {
            *locations = thrown;
        }
        cause_text
    }

    /// Places a crash or a leak of this `kind` at the first stack in `report`, which is a part of `output`.
    fn place_of_crash(
        &mut self,
        kind: &FailureKind,
        output: &str,
        report: &str,
        mut locations: Vec<CodeLocation>,
    ) -> Place {
        let stack = crash_report::first_stack(report, self.harness_caller);
        let failed_in_callee = crash_report::is_in_library(report)
            || matches!(kind, FailureKind::Sigill | FailureKind::Sigtrap)
            || self.symbols.locations(&stack).first().is_some_and(CodeLocation::is_foreign);
        let cause = self.follow_throws(output, &mut locations);
        let memory_owners = self.memory_owners(report);
        let mut hidden = if kind.is_deliberate() {
            count_reporters(&locations, &crash_report::last_words(output))
        } else {
            0
        };
        self.measure_innermost(&mut locations[hidden..]);
        let mut id_frames = hidden + 1;
        if !crash_report::is_arithmetic(kind, report) {
            id_frames += count_helpers(&locations[hidden..], failed_in_callee, memory_owners.as_deref());
        }
        locations[..hidden].iter_mut().for_each(|location| self.symbols.add_line_info(location));
        if *kind == FailureKind::Leak {
            let helpers = &locations[..id_frames.min(locations.len()).saturating_sub(1)];
            hidden = helpers.iter().rposition(CodeLocation::is_allocator).map_or(0, |index| index + 1);
        }
        let mut place = Place::chain(locations, id_frames, hidden);
        place.add(cause);
        place
    }

    /// Completes `signature` from the first stack in `report`, which is a part of `output`.
    fn native_signature(
        &mut self,
        cause: Cause,
        mut signature: Signature,
        output: &str,
        report: &str,
    ) -> Signature {
        let locations = self.stack_in(report);
        let kind = &signature.kind;
        let recursive_frame =
            (*kind == FailureKind::StackOverflow).then(|| self.recursive_frame(&locations)).flatten();
        let mut place = match recursive_frame {
            _ if matches!(cause, Cause::Timeout | Cause::OutOfMemory) => {
                self.place_of_hang(output, locations)
            }
            Some(index) => Place::function(locations, index),
            None => self.place_of_crash(kind, output, report, locations),
        };
        let freed = report
            .split_once("\nfreed by thread")
            .map(|(_, rest)| crash_report::first_stack(rest, self.harness_caller));
        let freed = self.own_locations(&freed.unwrap_or_default());
        let freer = freeing_frame(&place, &freed);
        place.add(freer.filter(|_| !is_freed_in_same_call(&place, &freed)).map(function_key));
        // The compiler may have made one call of two panics, which then has no line.
        let has_line = place.locations.first().is_some_and(|location| location.frame.line > 0);
        let panic = crash_report::panic_place(cause, output);
        place.text = Some(
            place.text.unwrap_or_else(|| cause.to_string()) + panic.filter(|_| !has_line).unwrap_or_default(),
        );
        signature.lateness = match kind {
            _ if self.has_asan => Lateness::No,
            FailureKind::Sigabrt | FailureKind::Exit if crash_report::tells_of_corruption(output) => {
                Lateness::Surely
            }
            FailureKind::Sigsegv | FailureKind::Sigbus => Lateness::Possibly,
            // The copy of the input lies in the target's heap, and so does the engine's own data.
            _ if kind.word() == "overwrites-const-input" => Lateness::Possibly,
            FailureKind::Panic if place.locations.is_empty() => Lateness::Possibly,
            _ => Lateness::No,
        };
        signature.class = crash_report::thrown_type(output).unwrap_or_default().into();
        signature.freed_by = freer.map(|location| location.frame.clone());
        let mut signature = self.signature_at(place, signature.with_access_in(output), &freed);
        panic.and_then(|place| place_panic(&mut signature.frames, place));
        signature
    }

    /// Adds their lines to those of `locations` that may count towards an id.
    fn measure_innermost(&mut self, locations: &mut [CodeLocation]) {
        locations.iter_mut().take(MAX_HELPERS + 1).for_each(|location| self.symbols.add_line_info(location));
    }

    /// The index of a frame of the largest function that recurses. A stack can run out at any point of a cycle, so
    /// the innermost frame says nothing, and most cycles go through the largest function.
    fn recursive_frame(&mut self, locations: &[CodeLocation]) -> Option<usize> {
        let keys: Vec<String> = locations.iter().map(function_key).collect();
        let recurs = |&index: &usize| {
            !keys[..index].contains(&keys[index])
                && keys.iter().filter(|&key| *key == keys[index]).count() >= MIN_RECURSIVE_FRAMES
        };
        (0..locations.len()).filter(recurs).min_by_key(|&index| {
            let mut location = locations[index].clone();
            self.symbols.add_line_info(&mut location);
            (std::cmp::Reverse(location.size), &keys[index])
        })
    }

    /// For a bad memory access, gives the key of the function that allocated the memory or has it on its stack. The
    /// list is empty for a global variable, and `None` if the report does not describe the memory.
    fn memory_owners(&mut self, report: &str) -> Option<Vec<String>> {
        let marks = ["allocated by thread", "is located in stack of"];
        let Some((_, rest)) = marks.iter().find_map(|mark| report.split_once(mark)) else {
            return report.contains("global variable").then(Vec::new);
        };
        let locations = self.own_locations(&crash_report::first_stack(rest, self.harness_caller));
        Some(
            locations
                .iter()
                .filter(|location| !location.is_named_as_helper())
                .take(1)
                .map(function_key)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use kraken_targets::Kind;

    use super::place::tests::stack;
    use super::*;

    fn deduplicator() -> Deduplicator {
        Deduplicator::new(&Target::new("/dev/null".as_ref(), Kind::Harness).unwrap(), 0)
    }

    #[test]
    fn a_stack_overflow_belongs_to_the_largest_function_that_recurses() {
        for (frames, expected) in [
            ("leaf/90 list/9 value/30 list/9 value/30 list/9 value/30", Some(2)),
            ("value/30 list/9 value/30 list/9 value/30 list/9", Some(0)),
            ("b a b a b a", Some(1)),
            ("value list value list main", None),
        ] {
            assert_eq!(deduplicator().recursive_frame(&stack(frames)), expected, "{frames}");
        }
    }

    #[test]
    fn without_symbols_a_bug_is_its_kind_and_its_offsets() {
        let id = |kind: &str, pid: u32, offset: u32| {
            let output = format!(
                "=={pid}==ERROR: AddressSanitizer: {kind} on address 0x{pid}\n    #0 0x{pid} (/no/such/target+{offset:#x})\n\n\
                 SUMMARY: AddressSanitizer: {kind} (/no/such/target+{offset:#x})\n"
            );
            deduplicator().signatures_of(Cause::Exit(1), &output).remove(0).id
        };
        let first = id("heap-buffer-overflow", 1, 0x1000);
        assert!(first.starts_with("heap-buffer-overflow-"), "{first}");
        assert_eq!(first, id("heap-buffer-overflow", 2, 0x1000));
        assert_ne!(first, id("heap-buffer-overflow", 1, 0x2000));
        assert_ne!(first, id("heap-use-after-free", 1, 0x1000));
    }
}
