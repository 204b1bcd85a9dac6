//! Compiles code against the built project, and finds the folders of the headers that it needs on the way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use kraken_os::text::shell_word;
use regex::Regex;

use super::built::Built;
use super::shell::Output;
use crate::tree::{has_extension, is_auxiliary};

/// The language of a source file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Language {
    #[default]
    C,
    Cxx,
}

impl Language {
    pub(super) fn of(source: &Path) -> Self {
        if has_extension(source, "c") { Self::C } else { Self::Cxx }
    }

    pub(super) fn extension(self) -> &'static str {
        if self == Self::C { "c" } else { "cc" }
    }
}

/// The flags with which harnesses are compiled.
#[derive(Debug, Clone, Default)]
pub(super) struct Flags {
    definitions: BTreeSet<String>,
    folders: Vec<PathBuf>,
}

impl Flags {
    /// Starts with the macros that the project's files for pkg-config ask of its users.
    pub(super) fn new(built: &Built) -> Self {
        let lines = built.noted_flags.lines().filter(|line| line.starts_with("Cflags"));
        let is_plain = |word: &&str| {
            word.starts_with("-D") && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=".contains(c))
        };
        Self {
            definitions: lines.flat_map(str::split_whitespace).filter(is_plain).map(String::from).collect(),
            folders: Vec::new(),
        }
    }

    /// Adds the folder in which `header` has the name `spelling`. Returns false if it was there already.
    pub(super) fn add_folder_of(&mut self, header: &Path, spelling: &Path) -> bool {
        let folder =
            header.ancestors().nth(spelling.iter().count()).filter(|folder| !folder.as_os_str().is_empty());
        let folder = PathBuf::from(folder.unwrap_or(".".as_ref()));
        let is_new = !self.folders.contains(&folder);
        self.folders.extend(is_new.then_some(folder));
        is_new
    }

    /// These flags, and then the `other` ones.
    pub(super) fn and(&self, other: &Self) -> Self {
        let more = other.folders.iter().filter(|folder| !self.folders.contains(folder));
        Self {
            definitions: &self.definitions | &other.definitions,
            folders: self.folders.iter().chain(more).cloned().collect(),
        }
    }

    /// The flags, as words for a shell.
    pub(super) fn words(&self) -> String {
        let folders = self.folders.iter().map(|folder| format!("-I{}", shell_word(folder)));
        Vec::from_iter(self.definitions.iter().cloned().chain(folders)).join(" ")
    }

    /// Runs the compiler on `source`, with further `arguments`.
    pub(super) fn run(&self, built: &Built, source: &Path, arguments: &str) -> Result<Output> {
        let compiler = if Language::of(source) == Language::C { "$CC $CFLAGS" } else { "$CXX $CXXFLAGS" };
        built.shell.run(&format!(
            "{compiler} {} {} -Wno-everything {arguments}",
            self.words(),
            shell_word(source)
        ))
    }

    /// Like [`Self::run`]. If a header is missing that the project has, it adds that header's folder and tries again.
    pub(super) fn run_and_learn(&mut self, built: &Built, source: &Path, arguments: &str) -> Result<Output> {
        static MISSING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("error: '([^']+)' file not found").expect("the pattern is valid"));
        loop {
            let output = self.run(built, source, arguments)?;
            let Some(missing) = MISSING.captures(&output.errors).map(|missing| PathBuf::from(&missing[1]))
            else {
                return Ok(output);
            };
            // A header that the build has made comes before a stale one, or one for another system.
            let rank =
                |path: &&PathBuf| (!path.starts_with("fuzz-build"), is_auxiliary(path), path.iter().count());
            let header = built.files.iter().filter(|path| path.ends_with(&missing)).min_by_key(rank);
            if !header.is_some_and(|header| self.add_folder_of(header, &missing)) {
                return Ok(output);
            }
        }
    }
}
