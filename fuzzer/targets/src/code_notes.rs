//! What the compiler plugin has noted about the files and the functions of a program or a library.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use crate::target_file;

/// The notes of one module. `region-pass/src/Linkage.cpp` writes them.
#[derive(Debug, Default)]
pub struct CodeNotes {
    /// The sanitizers of each compilation of a source file, by the last part of its path.
    pub units: HashMap<String, Vec<BTreeSet<String>>>,
    /// The last parts of the paths of the files that were compiled without line numbers.
    pub without_lines: BTreeSet<String>,
    /// The symbols of the functions that are exempt from a sanitizer of their file.
    pub unchecked: HashSet<String>,
    /// The symbols of the functions that never return, or that take any number of arguments.
    pub reporting: HashSet<String>,
}

impl CodeNotes {
    /// Reads those of the module at `path`. There are none for code that the plugin has not compiled.
    pub fn read(path: &Path) -> Self {
        let mut notes = Self::default();
        let section = target_file::sections(path, ".kraken_notes").unwrap_or_default();
        for note in String::from_utf8_lossy(&section).split('\0') {
            match note.split('/').collect::<Vec<_>>()[..] {
                ["unit", file, words] => notes
                    .units
                    .entry(file.into())
                    .or_default()
                    .push(words.split_whitespace().map(String::from).collect()),
                ["without-lines", file] => _ = notes.without_lines.insert(file.into()),
                ["unchecked", symbol] => _ = notes.unchecked.insert(symbol.into()),
                ["reporting", symbol] => _ = notes.reporting.insert(symbol.into()),
                _ => {}
            }
        }
        notes
    }
}
