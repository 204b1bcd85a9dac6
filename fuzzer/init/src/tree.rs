//! The files that a project would publish.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::{DirEntry, WalkBuilder};
use kraken_os::files::read_within;
use kraken_workdir::Workspace;

use crate::names::Words;

/// A folder that has more files than this is taken for something other than one project.
const MAX_FILES: usize = 200_000;
/// The largest source file that is read, in MiB.
const MAX_SOURCE_MB: u64 = 4;
/// The words in the path of a file that serves the project's tests and docs.
const AUXILIARY: &str = "test testsuite unittest gtest googletest unity spec example sample demo bench benchmark fuzz fuzzer \
    fuzzing ossfuzz doc docs regression fixture corpus corpora testdata";
/// The words in the path of a file that belongs to another project.
const FOREIGN: &str = "third thirdparty vendor vendored external subprojects contrib";

/// A project's regular files, less those that are hidden or that git ignores.
#[derive(Debug)]
pub(crate) struct Tree {
    /// Its canonical path.
    pub root: PathBuf,
    /// The paths from there, in order.
    pub files: Vec<PathBuf>,
}

/// Whether the file at `path` serves the tests or the docs.
pub(crate) fn is_auxiliary(path: &Path) -> bool {
    Words::of(&path.to_string_lossy()).has(AUXILIARY)
}

/// Whether the file at `path` is likely to be a part of the project's product.
pub(crate) fn is_product(path: &Path) -> bool {
    !is_auxiliary(path) && !Words::of(&path.to_string_lossy()).has(FOREIGN)
}

/// Whether `path` has one of these `extensions`, in any letter case.
pub(crate) fn has_extension(path: &Path, extensions: &str) -> bool {
    path.extension()
        .is_some_and(|own| extensions.split(' ').any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// The last part of `path`.
pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The text of the source file at `path`. It is empty if that cannot be read.
pub(crate) fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&read_within(MAX_SOURCE_MB, path).unwrap_or_default()).into()
}

impl Tree {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let root = folder.canonicalize().context("cannot read the current folder")?;
        let is_wanted = |entry: &DirEntry| {
            let is_made = |folder: &Path| {
                ["CACHEDIR.TAG", "CMakeCache.txt", "meson-info"].iter().any(|name| folder.join(name).exists())
                    || Workspace::open(folder).is_ok()
            };
            !entry.file_type().is_some_and(|kind| kind.is_dir()) || !is_made(entry.path())
        };
        let mut files = Vec::new();
        // A release's archive has its `.gitignore`, and no repository.
        for entry in WalkBuilder::new(&root).require_git(false).ignore(false).filter_entry(is_wanted).build()
        {
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                    files.push(entry.path().strip_prefix(&root)?.into());
                }
                Ok(_) => {}
                Err(error) => log::warn!("skipped: {error}"),
            }
            ensure!(
                files.len() <= MAX_FILES,
                "{} has over {MAX_FILES} files: run this in one project's folder",
                root.display()
            );
        }
        files.sort();
        Ok(Self { root, files })
    }

    /// Whether anything is at `path`, even if git ignores it.
    pub(crate) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> String {
        read_text(&self.root.join(path))
    }

    /// The files that have one of these `extensions`.
    pub(crate) fn with_extension<'a>(&'a self, extensions: &'a str) -> impl Iterator<Item = &'a PathBuf> {
        self.files.iter().filter(move |path| has_extension(path, extensions))
    }
}
