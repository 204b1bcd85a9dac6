//! Tells one bug from another by a failure's kind and stack. `docs/findings.md` gives the rules.

pub mod module;
mod roles;
mod symbols;
mod traceback;

use std::path::Path;

use kraken_targets::Target;
use kraken_targets::crash_report::{self, Address};
use kraken_targets::languages::Language;
use kraken_targets::traceback::Uncaught;
use libafl_kraken::launcher::failure::Cause;
use module::CodeLocation;
pub use symbols::Symbols;

use kraken_workdir::source_paths::{is_toolchain_file, normalised};
use kraken_workdir::{Bug, Frame};

/// The most frames that are kept to be shown.
const MAX_FRAMES: usize = 32;
/// The most helper functions whose callers still count towards an id.
const MAX_HELPERS: usize = 4;
/// The most leaks that are read from one report.
const MAX_LEAKS: usize = 64;
/// A function that has this many frames in a stack is taken to recurse.
const MIN_RECURSIVE_FRAMES: usize = 3;

/// Sorts the failures of one target into bugs.
#[derive(Debug)]
pub struct Deduplicator {
    /// The target's symbols.
    pub symbols: Symbols,
    harness_caller: u64,
}

impl Deduplicator {
    /// Makes a deduplicator. `harness_caller` comes from the target's
    /// [`TargetInfo`](kraken_targets::info::TargetInfo).
    pub fn new(target: &Target, harness_caller: u64) -> Self {
        Self { symbols: Symbols::of(target), harness_caller }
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

    /// Names the bug of a panic or an exception that has a traceback.
    fn bug_of_uncaught(&mut self, uncaught: &Uncaught, message: String) -> Bug {
        let mut locations = self.symbols.locations_in(&uncaught.traceback, MAX_HELPERS + 2);
        let mut id_frames = 1;
        let key = if let Some(recursive_frame) =
            uncaught.is_overflow.then(|| self.recursive_frame(&locations)).flatten()
        {
            locations.drain(..recursive_frame);
            locations.first().map(function_key)
        } else {
            let standard = locations.iter().take_while(|location| location.is_standard).count();
            id_frames =
                locations.len().min(1 + standard + count_helpers(&locations[standard..], false, None));
            chain_key(&locations[..id_frames])
        };
        // Without frames, an exception is known by its type, and a panic by its message.
        let key = key.or_else(|| uncaught.class.is_empty().then(|| message.clone())).unwrap_or_default();
        Bug {
            id: id_of(uncaught.kind, &(key + uncaught.class)),
            kind: uncaught.kind.into(),
            message: self.symbols.secrets.mask(&message),
            frames: locations.into_iter().take(MAX_FRAMES).map(|location| location.frame).collect(),
            id_frames,
        }
    }

    /// Names the bugs of a failure, from how the process ended and what it printed. There is at least one, and only
    /// leaks can be several. The stacks in `output` must not be symbolised.
    pub fn bugs_of(&mut self, cause: Cause, output: &str) -> Vec<Bug> {
        if let Some(uncaught) = crash_report::uncaught(cause, output) {
            return vec![self.bug_of_uncaught(&uncaught, crash_report::headline(cause, output))];
        }
        let report = crash_report::last_report(output).unwrap_or_default();
        let kind = crash_report::kind(cause, output);
        let leaks = if kind == "leak" { crash_report::leaks(report) } else { Vec::new() };
        // Either thread may be the one that comes second.
        let other_access = report.split_once("\n  Previous ").filter(|_| kind.starts_with("data-race"));
        let mut parts = if leaks.is_empty() { vec![report] } else { leaks };
        parts.extend(
            other_access.map(|(_, rest)| rest).filter(|rest| !rest.contains("failed to restore the stack")),
        );
        let mut bugs: Vec<Bug> = Vec::new();
        for part in parts.into_iter().take(MAX_LEAKS) {
            let bug = self.bug_at(cause, &kind, output, part);
            if bugs.iter().all(|known| known.id != bug.id) {
                bugs.push(bug);
            }
        }
        if other_access.is_some() {
            bugs.sort_by_key(|bug| (bug.frames.is_empty(), bug.id.clone()));
            bugs.truncate(1);
        }
        bugs
    }

    /// Names the bug at the first stack in `report`, which is a part of `output`.
    fn bug_at(&mut self, cause: Cause, kind: &str, output: &str, report: &str) -> Bug {
        let stack = crash_report::first_stack(report, self.harness_caller);
        let mut locations = self.stack_in(report);
        let mut id_frames = 1;
        let key = if matches!(cause, Cause::Timeout | Cause::OutOfMemory) {
            let samples = Vec::from_iter(crash_report::samples(output).map(|sample| self.stack_in(sample)));
            if locations.is_empty() {
                locations = samples.iter().rfind(|sample| !sample.is_empty()).cloned().unwrap_or_default();
            }
            self.measure_innermost(&mut locations);
            locations.drain(..looping_frame(&locations, &samples));
            locations.first().map(function_key)
        } else if let Some(recursive_frame) =
            (kind == "stack-overflow").then(|| self.recursive_frame(&locations)).flatten()
        {
            locations.drain(..recursive_frame);
            locations.first().map(function_key)
        } else {
            let failed_in_callee = crash_report::is_in_library(report)
                || ["sigill", "sigtrap"].contains(&kind)
                || self.symbols.locations(&stack).first().is_some_and(CodeLocation::is_foreign);
            let memory_owners = self.memory_owners(report);
            self.measure_innermost(&mut locations);
            if !crash_report::is_arithmetic(kind, report) {
                id_frames += count_helpers(&locations, failed_in_callee, memory_owners.as_deref());
            }
            id_frames = id_frames.min(locations.len());
            let key = chain_key(&locations[..id_frames]);
            if kind == "leak" {
                let helpers = &locations[..id_frames.saturating_sub(1)];
                let wrappers =
                    helpers.iter().rposition(CodeLocation::is_allocator).map_or(0, |index| index + 1);
                locations.drain(..wrappers);
                id_frames -= wrappers;
            }
            key
        };
        // The compiler may have made one call of two panics, which then has no line.
        let has_line = locations.first().is_some_and(|location| location.frame.line > 0);
        let panic = crash_report::panic_place(cause, output).filter(|_| !has_line);
        let key = key.unwrap_or_else(|| cause.to_string()) + panic.unwrap_or_default();
        let frames = locations.into_iter().take(MAX_FRAMES).map(|CodeLocation { frame, site, .. }| {
            if frame.function.is_empty() { Frame { function: site, ..frame } } else { frame }
        });
        let mut frames = Vec::from_iter(frames);
        crash_report::panic_place(cause, output).and_then(|place| place_panic(&mut frames, place));
        Bug {
            id: id_of(kind, &key),
            kind: kind.into(),
            message: self.symbols.secrets.mask(&crash_report::headline(cause, output)),
            frames,
            id_frames,
        }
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

/// The id of the bug of this `kind` that the text `key` identifies.
fn id_of(kind: &str, key: &str) -> String {
    format!("{kind}-{}", &sha1_smol::Sha1::from(key).digest().to_string()[..8])
}

/// Gives the line of a panic's message, which is at `place`, to the innermost of `frames` that is in its file. The line tables
/// may have another there, or none.
fn place_panic(frames: &mut [Frame], place: &str) -> Option<()> {
    let (file, line) = place.trim_end_matches(':').rsplit_once(':')?.0.rsplit_once(':')?;
    let file = Some(normalised(file)).filter(|file| !is_toolchain_file(file))?;
    let frame =
        frames.iter_mut().find(|frame| frame.file.is_empty() || Path::new(&frame.file).ends_with(&file))?;
    frame.line = line.parse().ok()?;
    if frame.file.is_empty() {
        frame.file = file;
    }
    Some(())
}

/// The text that identifies a function, wherever the project lies and however its lines have moved.
fn function_key(location: &CodeLocation) -> String {
    let mut parts = location.frame.file.rsplit('/');
    let file = parts.next().unwrap_or_default();
    // A function's name may lack its module.
    let folder = parts.next().filter(|_| ["mod.rs", "__init__.py"].contains(&file)).unwrap_or_default();
    match location.signature() {
        signature if signature.is_empty() => format!("{:#x}", location.start),
        signature => format!("{signature} {folder}{file}"),
    }
}

/// Counts the innermost of `locations` that are helpers, whose callers are therefore part of a crash's id.
fn count_helpers(
    locations: &[CodeLocation],
    failed_in_callee: bool,
    memory_owners: Option<&[String]>,
) -> usize {
    let is_helper = |location: &&CodeLocation| match memory_owners {
        Some(memory_owners) if memory_owners.contains(&function_key(location)) => false,
        // A wild pointer says nothing of whose memory it is.
        None if !failed_in_callee => location.is_named_as_helper() || location.is_accessor(),
        _ => location.is_helper(failed_in_callee),
    };
    let innermost = &locations[..locations.len().min(MAX_HELPERS)];
    // An assertion may fail through a logger of any length.
    let named = innermost.iter().rposition(CodeLocation::is_assertion).map_or(0, |index| index + 1);
    named + innermost[named..].iter().take_while(is_helper).count()
}

/// The text that identifies a crash by these `locations`.
fn chain_key(locations: &[CodeLocation]) -> Option<String> {
    let chain = locations.iter().map(|location| format!("{} {}", function_key(location), location.site));
    chain.reduce(|inner, outer| format!("{inner} < {outer}"))
}

/// For a hang, the index of the innermost of `locations` whose function is on the stack in all `samples`.
fn looping_frame(locations: &[CodeLocation], samples: &[Vec<CodeLocation>]) -> usize {
    let functions: Vec<Vec<String>> =
        samples.iter().map(|sample| sample.iter().map(function_key).collect()).collect();
    let is_in_all = |key: String| functions.iter().all(|sample| sample.is_empty() || sample.contains(&key));
    locations
        .iter()
        .position(|location| {
            !location.is_named_as_helper() && !location.is_waiter() && is_in_all(function_key(location))
        })
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use kraken_targets::Kind;

    use super::*;

    /// Reads a stack of words `FUNCTION:SITE`, innermost first. A function's size is 20 lines, or follows a `/`.
    fn stack(text: &str) -> Vec<CodeLocation> {
        let location = |word: &str| {
            let (word, size) = word.split_once('/').unwrap_or((word, "20"));
            let (function, site) = word.split_once(':').unwrap_or((word, "0"));
            let frame = Frame { function: function.into(), file: "a.c".into(), line: 1 };
            CodeLocation { frame, site: site.into(), size: size.parse().unwrap(), ..CodeLocation::default() }
        };
        text.split_whitespace().map(location).collect()
    }

    fn deduplicator() -> Deduplicator {
        Deduplicator::new(&Target::new("/dev/null".as_ref(), Kind::Harness).unwrap(), 0)
    }

    #[test]
    fn a_crash_is_identified_by_its_location_and_by_the_callers_of_helpers() {
        for (frames, failed_in_callee, owner, expected) in [
            ("parse:1 main:2", false, None, "parse 1"),
            ("xmalloc:1 parse:2 main:3", false, None, "xmalloc 1 < parse 2"),
            ("get_byte:1/3 parse:2", false, None, "get_byte 1 < parse 2"),
            ("get_byte:1/4 parse:2", false, None, "get_byte 1"),
            ("divide:1/2 parse:2", false, None, "divide 1"),
            ("fill:1/5 parse:2", true, None, "fill 1 < parse 2"),
            ("fill:1/6 parse:2", true, None, "fill 1"),
            ("fill:1/3 parse:2", false, Some("parse a.c"), "fill 1 < parse 2"),
            ("fill:1/3 parse:2", false, Some("fill a.c"), "fill 1"),
            ("flush:1 my_assert:2 parse:3 main:4", true, None, "flush 1 < my_assert 2 < parse 3"),
            ("die:1 die:2 die:3 die:4 die:5 die:6", true, None, "die 1 < die 2 < die 3 < die 4 < die 5"),
        ] {
            let owners = owner.map(|owner: &str| vec![owner.to_owned()]);
            let helpers = count_helpers(&stack(frames), failed_in_callee, owners.as_deref());
            let key = chain_key(&stack(frames)[..=helpers]).unwrap();
            assert_eq!(key.replace(" a.c", ""), expected, "{frames}");
        }
        assert_eq!(chain_key(&[]), None);
    }

    #[test]
    fn a_hang_belongs_to_the_innermost_function_that_is_in_every_sample() {
        for (frames, samples, expected) in [
            ("step spin main", &["other spin main", "step spin main"][..], 1),
            ("step spin main", &["step spin main", ""], 0),
            ("my_memcpy spin main", &[], 1),
            ("step spin", &["elsewhere"], 0),
            ("mutex_lock/2 flush main", &[], 1),
            ("lock_table/30 flush main", &[], 0),
            ("next_block/2 flush main", &[], 0),
        ] {
            let samples: Vec<_> = samples.iter().copied().map(stack).collect();
            assert_eq!(looping_frame(&stack(frames), &samples), expected, "{frames}");
        }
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
    fn a_function_is_the_same_wherever_its_project_lies() {
        for (function, file, expected) in [
            ("parse", "/one/src/a.c", "parse a.c"),
            ("parse", "/two/a.c", "parse a.c"),
            ("parse", "/one/json/mod.rs", "parse jsonmod.rs"),
            ("", "", "0x40"),
        ] {
            let frame = Frame { function: function.into(), file: file.into(), line: 7 };
            assert_eq!(
                function_key(&CodeLocation { frame, start: 0x40, ..CodeLocation::default() }),
                expected
            );
        }
    }

    #[test]
    fn without_symbols_a_bug_is_its_kind_and_its_offsets() {
        let id = |kind: &str, pid: u32, offset: u32| {
            let output = format!(
                "=={pid}==ERROR: AddressSanitizer: {kind} on address 0x{pid}\n    #0 0x{pid} (/no/such/target+{offset:#x})\n\n\
                 SUMMARY: AddressSanitizer: {kind} (/no/such/target+{offset:#x})\n"
            );
            deduplicator().bugs_of(Cause::Exit(1), &output).remove(0).id
        };
        let first = id("heap-buffer-overflow", 1, 0x1000);
        assert!(first.starts_with("heap-buffer-overflow-"), "{first}");
        assert_eq!(first, id("heap-buffer-overflow", 2, 0x1000));
        assert_ne!(first, id("heap-buffer-overflow", 1, 0x2000));
        assert_ne!(first, id("heap-use-after-free", 1, 0x1000));
    }

    #[test]
    fn a_panic_is_placed_where_its_message_says() {
        for (place, before, after) in [
            ("src/a.rs:7:3:", "/p/src/a.rs:0 /p/src/a.rs:9", "/p/src/a.rs:7 /p/src/a.rs:9"),
            ("src/a.rs:7:3:", "/p/src/b.rs:2 /p/src/a.rs:6", "/p/src/b.rs:2 /p/src/a.rs:7"),
            ("src/a.rs:7:3:", ":0 :0", "src/a.rs:7 :0"),
            ("/rustc/1f/library/core/src/ops.rs:7:3:", ":0", ":0"),
            ("nowhere", "/p/a.rs:1", "/p/a.rs:1"),
        ] {
            let frames = |text: &str| {
                let places = text.split(' ').map(|place| place.split_once(':').unwrap());
                Vec::from_iter(places.map(|(file, line)| Frame {
                    file: file.into(),
                    line: line.parse().unwrap(),
                    ..Frame::default()
                }))
            };
            let mut placed = frames(before);
            place_panic(&mut placed, place);
            assert_eq!(placed, frames(after));
        }
    }
}
