//! Decides which frames of a stack are the place of its failure.

use std::path::Path;

use kraken_workdir::source_paths::{is_toolchain_file, normalised};
use kraken_workdir::{Frame, Signature};

use super::module::CodeLocation;

/// The most helper functions whose callers still count towards an id.
pub(super) const MAX_HELPERS: usize = 4;
/// The most frames that may only pass a failure on.
pub(super) const MAX_REPORTERS: usize = 8;

/// Where a failure has happened.
#[derive(Debug, Default)]
pub(super) struct Place {
    /// Its stack, from the frame that is to blame outwards.
    pub locations: Vec<CodeLocation>,
    /// How many of those are the place.
    pub id_frames: usize,
    /// The text that its id is made of.
    pub text: Option<String>,
}

impl Place {
    /// A place that is the whole function of the frame at `index`.
    pub(super) fn function(mut locations: Vec<CodeLocation>, index: usize) -> Self {
        locations.drain(..index);
        Self { text: locations.first().map(function_key), locations, id_frames: 1 }
    }

    /// A place that is the first `id_frames` of `locations`. So many of those are `hidden`, since they only pass the failure on.
    pub(super) fn chain(mut locations: Vec<CodeLocation>, id_frames: usize, hidden: usize) -> Self {
        let id_frames = id_frames.min(locations.len());
        let text = chain_key(&locations[..id_frames]);
        let hidden = hidden.min(id_frames.saturating_sub(1));
        locations.drain(..hidden);
        Self { locations, id_frames: id_frames - hidden, text }
    }

    /// Makes the id depend on `more`.
    pub(super) fn add(&mut self, more: Option<String>) {
        if let Some((text, more)) = self.text.as_mut().zip(more) {
            *text += &format!(" & {more}");
        }
    }
}

/// Counts the innermost of `locations` that only pass a failure on. The target's last `words` may name the place themselves.
pub(super) fn count_reporters(locations: &[CodeLocation], words: &[String]) -> usize {
    let innermost = &locations[..locations.len().min(MAX_REPORTERS)];
    let by_name = || innermost.iter().rposition(CodeLocation::is_reporter).map(|index| index + 1);
    let named = innermost.iter().position(|location| location.is_named_in(words) && !location.is_reporter());
    named.or_else(by_name).filter(|&count| count < locations.len()).unwrap_or(0)
}

/// The frame of the `freed` stack that has asked for it. The function of the `place` may be the destructor itself.
pub(super) fn freeing_frame<'a>(place: &Place, freed: &'a [CodeLocation]) -> Option<&'a CodeLocation> {
    let own = place.locations.first().filter(|_| !is_freed_in_same_call(place, freed)).map(function_key);
    freed.iter().find(|location| !location.is_destructor() && Some(function_key(location)) != own)
}

/// Whether the memory was freed during the very call that has now used it, so that no caller is to blame.
pub(super) fn is_freed_in_same_call(place: &Place, freed: &[CodeLocation]) -> bool {
    let is_same_call = |used: &[CodeLocation], freed: &[CodeLocation]| {
        let callers = |stack: &[CodeLocation]| {
            Vec::from_iter(stack[1..].iter().take(Signature::CALLERS).map(|one| one.frame.clone()))
        };
        function_key(&used[0]) == function_key(&freed[0]) && callers(used).starts_with(&callers(freed))
    };
    let used = 0..place.id_frames.min(place.locations.len());
    used.into_iter()
        .any(|used| (0..freed.len()).any(|index| is_same_call(&place.locations[used..], &freed[index..])))
}

/// Gives the line of a panic's message, which is at `place`, to the innermost of `frames` that is in its file. The line tables
/// may have another there, or none.
pub(super) fn place_panic(frames: &mut [Frame], place: &str) -> Option<()> {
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
pub(super) fn function_key(location: &CodeLocation) -> String {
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
pub(super) fn count_helpers(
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
pub(super) fn looping_frame(locations: &[CodeLocation], samples: &[Vec<CodeLocation>]) -> usize {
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
pub(super) mod tests {
    use super::*;

    /// Reads a stack of words `FUNCTION:SITE`, innermost first. A function's size is 20 lines, or follows a `/`.
    pub(in crate::dedup) fn stack(text: &str) -> Vec<CodeLocation> {
        let location = |word: &str| {
            let (word, size) = word.split_once('/').unwrap_or((word, "20"));
            let (function, site) = word.split_once(':').unwrap_or((word, "0"));
            let frame = Frame { function: function.into(), file: "a.c".into(), line: 1 };
            CodeLocation { frame, site: site.into(), size: size.parse().unwrap(), ..CodeLocation::default() }
        };
        text.split_whitespace().map(location).collect()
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
    fn frames_that_only_pass_a_failure_on_are_not_its_place() {
        for (frames, words, expected) in [
            ("flush emit parse main", "E a.c:3] Check failed", 2),
            ("flush emit parse main", "a.c(3): bad", 2),
            ("flush emit parse main", "a.c:31: bad", 0),
            ("write log_fatal parse main", "", 2),
            ("testing.(*T).Errorf main.parse", "", 1),
            ("main.must[...] main.parse", "", 1),
            ("parse_assert main.mustParse main", "", 0),
            ("die", "", 0),
        ] {
            let mut locations = stack(frames);
            locations.iter_mut().zip(1..).for_each(|(location, line)| location.frame.line = line);
            assert_eq!(count_reporters(&locations, &[words.into()]), expected, "{frames}: {words}");
        }
    }

    #[test]
    fn a_use_after_free_belongs_to_its_freer_too_unless_that_is_the_same_call() {
        for (used, freed, expected) in [
            ("parse main", "parse main", ("parse", true)),
            ("parse main", "node_free skip parse main", ("skip", true)),
            ("clear json main", "clear xml main", ("xml", false)),
            ("print main", "node_free parse main", ("parse", false)),
        ] {
            let (place, freed) = (Place::chain(stack(used), 1, 0), stack(freed));
            let freer = &*freeing_frame(&place, &freed).unwrap().frame.function;
            assert_eq!((freer, is_freed_in_same_call(&place, &freed)), expected, "{used}");
        }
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
