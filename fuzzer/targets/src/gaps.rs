//! Finds the instrumented code of a target that lacks the target's sanitizer, or line numbers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kraken_os::text::one_line;

use crate::code_notes::CodeNotes;
use crate::{Target, target_file};

/// The sanitizers that check memory, each with its usual name.
const MEMORY_SANITIZERS: [(&str, &str); 3] = [("address", "ASan"), ("memory", "MSan"), ("thread", "TSan")];
/// A message names at most this many files.
const MAX_NAMED: usize = 3;

/// What to do about a gap.
pub const REMEDY: &str = "give those files the flags too. A Makefile that sets its own CFLAGS ignores yours, so put them into \
    the compiler, as in make CC='kraken-cc -g -fsanitize=address', or use kraken build";

/// The gaps of one target. A source file stands for its object.
#[derive(Debug, Default)]
pub struct Gaps {
    /// The name of the target's sanitizer for memory, if it has one.
    pub sanitizer: Option<&'static str>,
    /// Whether any of its code has line numbers.
    pub has_lines: bool,
    without_sanitizer: BTreeSet<String>,
    without_lines: BTreeSet<String>,
}

impl Gaps {
    /// Reads the notes in `target` and in its instrumented `libraries`.
    pub fn of(target: &Target, libraries: &BTreeSet<PathBuf>) -> Self {
        let sanitizer = MEMORY_SANITIZERS.into_iter().find(|known| target.facts.sanitizers.contains(known.0));
        let mut gaps = Self { sanitizer: sanitizer.map(|known| known.1), ..Self::default() };
        let libraries = libraries.iter().map(|library| (&**library, &**library));
        for (module, name) in [(&*target.pinned, target.path())].into_iter().chain(libraries) {
            let has_lines = target_file::has_section(module, ".debug_line");
            gaps.add(name, CodeNotes::read(module), sanitizer.map(|known| known.0), has_lines);
        }
        gaps
    }

    /// Adds the module at `path`, which has these `notes`.
    fn add(&mut self, path: &Path, notes: CodeNotes, sanitizer: Option<&str>, has_line_table: bool) {
        self.has_lines |= has_line_table && notes.units.len() > notes.without_lines.len();
        if has_line_table {
            self.without_lines.extend(notes.without_lines);
        } else if !notes.units.is_empty() {
            self.without_lines.extend(path.file_name().map(|name| name.to_string_lossy().into()));
        }
        let lacks = |words: &BTreeSet<String>| sanitizer.is_some_and(|word| !words.contains(word));
        let lacking = notes.units.into_iter().filter(|(_, compilations)| compilations.iter().any(lacks));
        self.without_sanitizer.extend(lacking.map(|(file, _)| file));
    }

    /// Says where the sanitizer is missing, if it is anywhere.
    pub fn of_sanitizer(&self) -> Option<String> {
        Some(format!("{} is missing in {}", self.sanitizer?, in_words(&self.without_sanitizer)?))
    }

    /// Says where line numbers are missing, if they are anywhere.
    pub fn of_lines(&self) -> Option<String> {
        Some(format!("missing in {}", in_words(&self.without_lines)?))
    }
}

fn in_words(files: &BTreeSet<String>) -> Option<String> {
    let named = Vec::from_iter(files.iter().take(MAX_NAMED).map(|file| one_line(file))).join(", ");
    match files.len() {
        0 => None,
        1..=MAX_NAMED => Some(named),
        count => Some(format!("{named} and {} more", count - MAX_NAMED)),
    }
}

#[test]
fn each_file_is_judged_and_a_stripped_module_as_a_whole() {
    let notes = |units: &[(&str, &str)], without_lines: &[&str]| CodeNotes {
        units: units.iter().map(|&(file, word)| (file.into(), vec![[word.into()].into()])).collect(),
        without_lines: without_lines.iter().map(|&file| file.into()).collect(),
        ..CodeNotes::default()
    };
    let mut gaps = Gaps { sanitizer: Some("ASan"), ..Gaps::default() };
    gaps.add("t".as_ref(), notes(&[("harness.c", "address")], &[]), Some("address"), true);
    gaps.add("go".as_ref(), notes(&[], &[]), Some("address"), false);
    assert_eq!((gaps.of_sanitizer(), gaps.of_lines()), (None, None));
    gaps.add(
        "a.so".as_ref(),
        notes(&[("a.c", "assert"), ("b.c", "address")], &["b.c"]),
        Some("address"),
        true,
    );
    gaps.add("lib/c.so".as_ref(), notes(&[("c.c", "address")], &[]), Some("address"), false);
    assert_eq!(gaps.of_sanitizer().unwrap(), "ASan is missing in a.c");
    assert_eq!(gaps.of_lines().unwrap(), "missing in b.c, c.so");
}
