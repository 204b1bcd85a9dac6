//! What objects and libraries define and need, and which of them a link takes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kraken_os::text::shell_word;

use super::shell::Shell;
use crate::tree::file_name;

/// An object file or a library, with its global symbols.
#[derive(Debug, Clone, Default)]
pub(super) struct Linkable {
    pub path: PathBuf,
    pub defined: BTreeSet<String>,
    pub needed: BTreeSet<String>,
}

/// Whether `path` has the name of a shared library.
pub(super) fn is_shared(path: &Path) -> bool {
    file_name(path).split('.').skip(1).any(|part| part == "so")
}

impl Linkable {
    pub(super) fn read(shell: &Shell, path: &Path) -> Result<Self> {
        let table = if is_shared(path) { "--dynamic" } else { "--extern-only" };
        let listing =
            shell.run(&format!("nm --format=posix {table} {} 2>/dev/null || true", shell_word(path)))?.text();
        let mut file = Self { path: path.into(), ..Self::default() };
        for (symbol, rest) in listing.lines().filter_map(|line| line.split_once(' ')) {
            let set = if rest.starts_with(['U', 'w', 'v']) { &mut file.needed } else { &mut file.defined };
            set.extend(symbol.split('@').next().map(String::from));
        }
        file.needed.retain(|symbol| !file.defined.contains(symbol));
        Ok(file)
    }
}

/// The indices of the `candidates` that are needed for the `wanted` symbols, and for what those need in turn. Of two that give
/// as many, the earlier is taken.
pub(super) fn closure(mut wanted: BTreeSet<String>, candidates: &[Linkable]) -> Vec<usize> {
    let mut chosen: Vec<usize> = Vec::new();
    loop {
        // Every instrumented file has a weak copy of some symbols, whose names are reserved.
        let is_missing = |symbol: &&String| {
            !symbol.starts_with("__")
                && !symbol.contains('.')
                && chosen.iter().all(|&index| !candidates[index].defined.contains(*symbol))
        };
        let gain = |index: usize| candidates[index].defined.intersection(&wanted).filter(is_missing).count();
        let Some((best, 1..)) =
            (0..candidates.len()).rev().map(|index| (index, gain(index))).max_by_key(|one| one.1)
        else {
            return chosen;
        };
        wanted.extend(candidates[best].needed.iter().cloned());
        chosen.push(best);
    }
}

#[test]
fn a_link_takes_one_of_two_equal_libraries_and_what_that_needs() {
    let set = |text: &str| text.split_whitespace().map(String::from).collect();
    let candidates = [
        ("parse", ""),
        ("parse print", "inflate"),
        ("parse print", ""),
        ("other __weak", ""),
        ("inflate", "__weak"),
    ]
    .map(|(defined, needed)| Linkable {
        defined: set(defined),
        needed: set(needed),
        ..Linkable::default()
    });
    assert_eq!(closure(set("parse print absent"), &candidates), [1, 4]);
}
