//! Tells one bug from another by a failure's kind and stack. `docs/findings.md` gives the rules.

mod module;
mod roles;
mod symbols;

use kraken_campaign::target::crash_report::Address;
use kraken_campaign::target::{Target, crash_report};
use libafl_kraken::launcher::failure::Cause;
use module::Place;
pub use roles::is_toolchains;
pub use symbols::Symbols;

use crate::workdir::{Bug, Frame};

/// The most frames that are kept to be shown.
const MAX_FRAMES: usize = 32;
/// The most helpers that an id sees past.
const MAX_HELPERS: usize = 4;
/// A function that has this many frames in a stack is taken to recurse.
const RECURSION: usize = 3;

/// Sorts the failures of one target into bugs.
#[derive(Debug)]
pub struct Deduplicator {
    /// The target's symbols.
    pub symbols: Symbols,
    harness_caller: u64,
}

impl Deduplicator {
    /// `harness_caller` is from the target's [`TargetInfo`](kraken_campaign::target::info::TargetInfo).
    pub fn new(target: &Target, harness_caller: u64) -> Self {
        Self { symbols: Symbols::of(target), harness_caller }
    }

    /// The target's own places in `stack`.
    fn own(&mut self, stack: &[Address]) -> Vec<Place> {
        self.symbols.places(stack).into_iter().filter(|place| !place.is_foreign()).collect()
    }

    /// From how a process ended and what it printed, with its frames as addresses.
    pub fn bug_of(&mut self, cause: Cause, output: &str) -> Bug {
        let (report, kind) =
            (crash_report::last_report(output).unwrap_or_default(), crash_report::kind(cause, output));
        let stack = crash_report::first_stack(report, self.harness_caller);
        let mut places = self.own(&stack);
        let key = if matches!(cause, Cause::Timeout | Cause::OutOfMemory) {
            let samples = crash_report::samples(output, self.harness_caller);
            let samples: Vec<Vec<Place>> = samples.iter().map(|stack| self.own(stack)).collect();
            if places.is_empty() {
                places = samples.last().cloned().unwrap_or_default();
            }
            places.drain(..holder_of_loop(&places, &samples));
            places.first().map(function_key)
        } else if let Some(recursing) =
            is_overflow(&kind, report, &stack).then(|| self.recursing(&places)).flatten()
        {
            places.drain(..recursing);
            places.first().map(function_key)
        } else {
            let called_out = crash_report::is_in_library(report)
                || ["sigill", "sigtrap"].contains(&&*kind)
                || self.symbols.places(&stack).first().is_some_and(Place::is_foreign);
            let owners = self.owners(report);
            places.iter_mut().take(MAX_HELPERS + 1).for_each(|place| self.symbols.rank(place));
            chain_key(&places, called_out, owners.as_deref())
        };
        // The compiler may have made one call of two panics, which then has no line.
        let has_line = places.first().is_some_and(|place| place.frame.line > 0);
        let panic = crash_report::panic_place(cause, output).filter(|_| !has_line);
        let key = key.unwrap_or_else(|| cause.to_string()) + panic.unwrap_or_default();
        let frames = places.into_iter().take(MAX_FRAMES).map(|Place { frame, site, .. }| {
            if frame.function.is_empty() { Frame { function: site, ..frame } } else { frame }
        });
        Bug {
            id: format!("{kind}-{}", &sha1_smol::Sha1::from(key).digest().to_string()[..8]),
            kind,
            message: crash_report::headline(cause, output),
            frames: frames.collect(),
        }
    }

    /// The index of a frame of the largest function that recurses: the one that the most cycles go through. The
    /// stack runs out at any point of a cycle.
    fn recursing(&mut self, places: &[Place]) -> Option<usize> {
        let keys: Vec<String> = places.iter().map(function_key).collect();
        let recurs = |&index: &usize| {
            !keys[..index].contains(&keys[index])
                && keys.iter().filter(|&key| *key == keys[index]).count() >= RECURSION
        };
        (0..places.len()).filter(recurs).min_by_key(|&index| {
            let mut place = places[index].clone();
            self.symbols.rank(&mut place);
            (std::cmp::Reverse(place.size), &keys[index])
        })
    }

    /// For a bad access, the functions that allocated the memory or have it in their frames.
    fn owners(&mut self, report: &str) -> Option<Vec<String>> {
        let marks = ["allocated by thread", "is located in stack of"];
        let Some((_, rest)) = marks.iter().find_map(|mark| report.split_once(mark)) else {
            return report.contains("global variable").then(Vec::new);
        };
        let places = self.own(&crash_report::first_stack(rest, self.harness_caller));
        Some(places.iter().filter(|place| !place.is_named_as_helper()).take(1).map(function_key).collect())
    }
}

/// Without a sanitizer, only the length of the stack shows that it ran out.
fn is_overflow(kind: &str, report: &str, stack: &[Address]) -> bool {
    kind == "stack-overflow"
        || kind == "sigsegv" && report.starts_with("ERROR: Kraken: ") && stack.len() > 120
}

fn function_key(place: &Place) -> String {
    let mut parts = place.frame.file.rsplit('/');
    let file = parts.next().unwrap_or_default();
    // A Rust function's name may lack its module.
    let folder = parts.next().filter(|_| file == "mod.rs").unwrap_or_default();
    match place.signature() {
        signature if signature.is_empty() => format!("{:#x}", place.start),
        signature => format!("{signature} {folder}{file}"),
    }
}

/// The place that failed, and those of its callers for as long as it is a helper.
fn chain_key(places: &[Place], called_out: bool, owners: Option<&[String]>) -> Option<String> {
    let is_helper = |place: &&Place| match owners {
        Some(owners) if owners.contains(&function_key(place)) => false,
        // A division or a wild pointer says nothing of whose memory it is.
        None if !called_out => place.is_named_as_helper() || place.is_accessor(),
        _ => place.is_helper(called_out),
    };
    let innermost = &places[..places.len().min(MAX_HELPERS)];
    // An assertion may fail through a logger of any length.
    let named = innermost.iter().rposition(Place::is_assertion).map_or(0, |index| index + 1);
    let helpers = named + innermost[named..].iter().take_while(is_helper).count();
    let chain =
        places.iter().take(helpers + 1).map(|place| format!("{} {}", function_key(place), place.site));
    chain.reduce(|inner, outer| format!("{inner} < {outer}"))
}

/// The index of the innermost of `places` whose function every sample was in or below.
fn holder_of_loop(places: &[Place], samples: &[Vec<Place>]) -> usize {
    let functions: Vec<Vec<String>> =
        samples.iter().map(|sample| sample.iter().map(function_key).collect()).collect();
    let is_in_all = |key: String| functions.iter().all(|sample| sample.is_empty() || sample.contains(&key));
    places.iter().position(|place| !place.is_named_as_helper() && is_in_all(function_key(place))).unwrap_or(0)
}
