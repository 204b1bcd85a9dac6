//! The lines that a change has touched, from a git revision or from a patch file.

mod copies;
mod git;
pub mod patch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub(crate) use copies::lines_in_copy;
use kraken_os::files::read_within;
use kraken_os::git::Repository;
use kraken_targets::target_file;
use kraken_triage::dedup::has_checksum_of;
use serde::{Deserialize, Serialize};

/// The largest patch, in MiB.
const MAX_PATCH_MB: u64 = 64;
const SOURCE_EXTENSIONS: [&str; 12] =
    ["c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "inc", "inl", "rs"];

/// Whether `path` names a source or a header in C, C++ or Rust.
pub(crate) fn is_source(path: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| SOURCE_EXTENSIONS.contains(&&*extension.to_lowercase()))
}

/// Whether `path` names a file that no build makes code from.
pub(crate) fn is_document(path: &str) -> bool {
    const EXTENSIONS: [&str; 12] =
        ["md", "rst", "txt", "adoc", "html", "pdf", "png", "jpg", "svg", "1", "3", "dict"];
    let name = path.rsplit('/').next().unwrap_or_default();
    path.starts_with('.')
        || name.chars().all(|c| c.is_ascii_uppercase())
        || name != "CMakeLists.txt"
            && name.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.contains(&&*end.to_lowercase()))
}

/// Whether `line` is empty, or looks like a part of a comment.
pub(crate) fn is_remark(line: &str) -> bool {
    let line = line.trim();
    line.is_empty()
        || line == "*"
        || ["//", "* ", "*/"].iter().any(|start| line.starts_with(start))
        || line.starts_with("/*") && line.split_once("*/").is_none_or(|(_, rest)| rest.is_empty())
}

/// What has changed in one file. Lines have their numbers after the change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedFile {
    /// The lines that were added or altered.
    pub lines: BTreeSet<u32>,
    /// The lines before which code was deleted. If such a line has changed, it is the first that has taken the code's place.
    pub deletions: BTreeSet<u32>,
}

/// See the [module](self).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Change {
    /// The folder that the files' paths are from.
    root: String,
    /// Each changed file that still exists, by its path.
    pub files: BTreeMap<String, ChangedFile>,
    /// A sentence on each part of the change whose lines are not known.
    pub unseen: Vec<String>,
}

impl Change {
    /// Reads the patch file `named`, or else compares the working tree with the git revision of that name.
    pub fn read(named: &Path) -> Result<Self> {
        let name = named.display();
        if !named.exists() || named.is_dir() {
            return Self::since(named.as_os_str());
        }
        let bytes = read_within(MAX_PATCH_MB, named).with_context(|| format!("cannot read {name}"))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let files = patch::parse(&text).with_context(|| format!("cannot use the patch {name}"))?;
        let is_patch = text.trim().is_empty()
            || text.lines().any(|line| line.starts_with("+++ ") || line.starts_with("diff --git "));
        ensure!(is_patch, "{name} is no patch in the unified format: make it with `git diff` or `diff -u`");
        let root = Repository::around(".".as_ref())
            .map_or_else(|_| std::env::current_dir(), |repository| Ok(repository.root))?;
        // The paths of a patch usually begin with a folder such as b/.
        let in_tree = |(path, changed): (String, ChangedFile)| {
            let stripped = path.split_once('/').map(|(_, rest)| rest).filter(|_| !root.join(&path).exists());
            (
                stripped
                    .filter(|rest| path.starts_with("b/") || root.join(rest).exists())
                    .unwrap_or(&path)
                    .into(),
                changed,
            )
        };
        let unseen = patch::unseen(&text);
        Ok(Self {
            files: files.into_iter().map(in_tree).collect(),
            root: root.to_string_lossy().into(),
            unseen,
        })
    }

    /// The present text of the changed `file`.
    pub(crate) fn text(&self, file: &str) -> Option<String> {
        crate::read_source(&Path::new(&self.root).join(file).to_string_lossy())
    }

    /// Whether the `compiled` file may have been made from a changed one, as one that is older than all of those was not.
    pub(crate) fn may_be_generated(&self, compiled: &str) -> bool {
        let written = Path::new(compiled).metadata().and_then(|file| file.modified()).ok();
        self.files.keys().any(|file| self.modified(file) <= written)
    }

    /// A changed source from whose present content the program at `path` was compiled.
    pub fn source_of(&self, path: &Path) -> Option<&str> {
        let tables = target_file::sections(path, ".debug_line").ok()?;
        let is_built = |file: &&String| {
            is_source(file)
                && std::fs::read(Path::new(&self.root).join(file))
                    .is_ok_and(|source| has_checksum_of(&tables, &source))
        };
        let edited = self.files.iter().filter(|(_, changed)| **changed != ChangedFile::default());
        edited.map(|(file, _)| file).find(is_built).map(String::as_str)
    }

    /// When the changed `file` was last written.
    pub(crate) fn modified(&self, file: &str) -> Option<std::time::SystemTime> {
        Path::new(&self.root).join(file).metadata().ok()?.modified().ok()
    }

    /// The changed file that a target was compiled from as `compiled`. The build may have used a copy in another folder.
    pub(crate) fn file_for(&self, compiled: &str) -> Option<&str> {
        let compiled = Path::new(compiled);
        let name = compiled.file_name()?;
        let has_name = self.files.keys().filter(|path| Path::new(path).file_name() == Some(name));
        let is_same = |path: &&String| match [compiled, &Path::new(&self.root).join(path)]
            .map(|file| std::fs::read(file).ok())
        {
            [Some(built), Some(changed)] => built == changed,
            _ => compiled.ends_with(path) || compiled.is_relative() && Path::new(path).ends_with(compiled),
        };
        has_name.filter(is_same).max_by_key(|path| (compiled.ends_with(path), path.len())).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_code_is_a_document_or_a_remark() {
        let paths =
            ["README.md", "doc/LICENSE", ".github/ci.yml", "CMakeLists.txt", "src/parse.y", "Makefile"];
        assert_eq!(paths.map(is_document), [true, true, true, false, false, false]);
        let lines = ["", " // a", " * a", "/* a */", "/* a */ b();", "*p = 1;", "#define A 1"];
        assert_eq!(lines.map(is_remark), [true, true, true, true, false, false, false]);
    }

    #[test]
    fn a_file_is_known_by_its_content_or_else_by_the_end_of_its_path() {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in [("util.c", "a"), ("sub/util.c", "b"), ("copy/util.c", "a")] {
            std::fs::create_dir_all(root.path().join(path).with_file_name("")).unwrap();
            std::fs::write(root.path().join(path), content).unwrap();
        }
        let files = ["util.c", "src/gone.c"].map(|path| (path.into(), ChangedFile::default()));
        let change =
            Change { root: root.path().to_str().unwrap().into(), files: files.into(), unseen: Vec::new() };
        for (compiled, expected) in [
            ("util.c", Some("util.c")),
            ("sub/util.c", None),
            ("copy/util.c", Some("util.c")),
            ("/elsewhere/src/gone.c", Some("src/gone.c")),
            ("/elsewhere/lib/gone.c", None),
            ("/elsewhere/my_util.c", None),
        ] {
            assert_eq!(change.file_for(root.path().join(compiled).to_str().unwrap()), expected, "{compiled}");
        }
    }
}
