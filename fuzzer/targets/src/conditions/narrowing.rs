//! Finds the variables, and the entries of the working folder, without which a bug does not show.

use std::fs;
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use kraken_policy::reducer::shorten;
use walkdir::{DirEntry, WalkDir};

use super::{Conditions, Variable, environment, short_hash};
use crate::Target;

/// A working folder with more entries is not searched, and counts as needed.
const MAX_ENTRIES: usize = 2000;
/// The content of a longer file is not compared.
const MAX_COMPARED_LEN: u64 = 16 << 20;
/// Nor is that of a folder with more files.
const MAX_COMPARED_FILES: usize = 200;

/// One thing that a bug may need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Need<'a> {
    Variable(&'a str),
    /// An entry of the working folder, by its name.
    Entry(&'a str),
    /// The working folder itself, as for a path that begins with `..`.
    Folder,
}

/// Returns the hash of a file of data, or of all that is in a small folder. Code has none, since a fix may change it.
pub(super) fn content_hash(path: &Path) -> Option<String> {
    let of_file = |path: &Path| {
        fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_COMPARED_LEN)?;
        fs::read(path)
            .ok()
            .filter(|content| !content.starts_with(b"\x7fELF"))
            .map(|content| short_hash(&content))
    };
    if !path.is_dir() {
        return of_file(path);
    }
    let entries: Vec<_> = WalkDir::new(path)
        .sort_by_file_name()
        .min_depth(1)
        .into_iter()
        .flatten()
        .take(MAX_COMPARED_FILES + 1)
        .collect();
    let describe = |entry: &DirEntry| {
        format!("{} {}\n", entry.file_name().display(), of_file(entry.path()).unwrap_or_default())
    };
    (entries.len() <= MAX_COMPARED_FILES)
        .then(|| short_hash(entries.iter().map(describe).collect::<String>().as_bytes()))
}

/// Finds the files that `text` names by their absolute paths, as in `--config=/etc/a`.
fn files_named_in(text: &str) -> impl Iterator<Item = &str> {
    text.split([':', '=', ',']).filter(|word| word.starts_with('/') && Path::new(word).is_file())
}

/// Finds a few of `variables` and `entries` with which the bug `shows`. It gives `None` as soon as `shows` does.
fn search<'a>(
    variables: &[Need<'a>],
    entries: &[Need<'a>],
    shows: &mut dyn FnMut(&[Need]) -> Option<bool>,
) -> Option<Vec<Need<'a>>> {
    for mut needs in [Vec::new(), [variables, entries].concat(), [variables, &[Need::Folder]].concat()] {
        if shows(&needs)? {
            let ended = shorten(&mut needs, &mut |fewer| shows(fewer).map_or(Break(()), Continue));
            return ended.is_continue().then_some(needs);
        }
    }
    None
}

impl Conditions {
    /// Cuts these conditions, which are those of `target`, down to what one bug needs. `shows` runs the bug's input on
    /// a variant of the target, or gives `None` to give up.
    pub fn narrowed(&self, target: &Target, shows: &mut dyn FnMut(Target) -> Option<bool>) -> Option<Self> {
        let folder = Path::new(self.folder.as_ref()?);
        let values = environment(target);
        let listing = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
        let names: Vec<String> = listing.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let variables: Vec<Need> = values.keys().map(|name| Need::Variable(name)).collect();
        let entries: Vec<Need> = names.iter().map(|name| Need::Entry(name)).collect();
        let needs = search(&variables, &entries, &mut |needs| {
            let links = tempfile::tempdir().ok()?;
            let mut variant = target.clone();
            variant.inherits_environment = false;
            variant.variables.clear();
            variant.folder = Some(links.path().into());
            for need in needs {
                match *need {
                    Need::Variable(name) => variant.variables.push((name.into(), values[name].clone())),
                    Need::Entry(name) => {
                        std::os::unix::fs::symlink(folder.join(name), links.path().join(name)).ok()?
                    }
                    Need::Folder => variant.folder = Some(folder.into()),
                }
            }
            shows(variant)
        })?;
        let mut narrowed = Self { variables: [].into(), needed_files: Some([].into()), ..self.clone() };
        for need in needs {
            match need {
                Need::Variable(name) => {
                    _ = narrowed.variables.insert(name.into(), Variable::new(name, &values[name], true))
                }
                Need::Entry(name) => {
                    _ = narrowed.needed_files.as_mut()?.insert(name.into(), content_hash(&folder.join(name)))
                }
                Need::Folder => narrowed.needed_files = None,
            }
        }
        let texts =
            narrowed.variables.values().flat_map(|variable| &variable.value).chain(&narrowed.arguments);
        let named = texts
            .flat_map(|text| files_named_in(text))
            .map(|path| (path.into(), content_hash(path.as_ref())));
        narrowed.named_files = named.collect();
        Some(narrowed)
    }
}

#[cfg(test)]
mod tests {
    use Need::{Entry, Folder, Variable};

    use super::*;

    #[test]
    fn exactly_what_is_needed_is_left() {
        let variables = ["A", "B", "C"].map(Variable);
        let entries = ["a", "b"].map(Entry);
        for needed in [&[][..], &[Variable("B")], &[Variable("A"), Entry("b")], &[Variable("C"), Folder]] {
            let found = search(&variables, &entries, &mut |given| {
                Some(needed.iter().all(|need| given.contains(need)))
            });
            assert_eq!(found.as_deref(), Some(needed));
        }
        assert_eq!(search(&variables, &entries, &mut |_| Some(false)), None);
    }
}
