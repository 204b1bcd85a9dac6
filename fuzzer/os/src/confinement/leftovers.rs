//! Removes the files that an input has made in a scratch area, so that the next input does not find them.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, openat2, unlinkat};
use walkdir::WalkDir;

use super::Scratch;

/// The new files in the scratch area of another process, which has a mount namespace.
#[derive(Debug)]
pub struct Leftovers {
    scratch: Scratch,
    /// The root folder as the process sees it.
    root: File,
    /// The entries that stay: those from the start, and the changed forms of real ones, which cannot be brought back.
    kept: HashSet<PathBuf>,
    /// The number of files that the area has room for when it has only those.
    free_files: u64,
    /// What was removed last, which most programs make again.
    latest: Vec<PathBuf>,
}

impl Leftovers {
    /// Takes what the area of `process` has now as its clean state.
    pub fn of(process: Pid) -> Option<Self> {
        let scratch = Scratch::of(process)?;
        let root = File::open(format!("/proc/{process}/root")).ok()?;
        let kept = paths_in(&scratch).into_iter().collect();
        Some(Self { free_files: scratch.free_files()?, scratch, root, kept, latest: Vec::new() })
    }

    /// Removes them. It takes one system call if there are none.
    pub fn remove(&mut self) {
        let is_clean = |this: &Self| this.scratch.free_files().is_none_or(|free| free == this.free_files);
        if is_clean(self) {
            return;
        }
        self.latest.iter().for_each(|path| _ = self.unlink(path));
        if is_clean(self) {
            return;
        }
        let new = paths_in(&self.scratch).into_iter().filter(|path| !self.kept.contains(path));
        let (real, made): (Vec<_>, _) = new.partition(|path| path.symlink_metadata().is_ok());
        self.kept.extend(real);
        self.latest = made;
        self.latest.iter().for_each(|path| _ = self.unlink(path));
        self.free_files = self.scratch.free_files().unwrap_or_default();
    }

    /// No link is followed, since the process could make one lead to a real file.
    fn unlink(&self, path: &Path) -> Option<()> {
        let (access, ways) =
            (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS);
        let folder = openat2(&self.root, path.parent()?, access, Mode::empty(), ways).ok()?;
        let name = path.file_name()?;
        unlinkat(&folder, name, AtFlags::empty())
            .or_else(|_| unlinkat(&folder, name, AtFlags::REMOVEDIR))
            .ok()
    }
}

/// The paths at which the process sees the entries of `scratch`, with each folder after what it holds.
fn paths_in(scratch: &Scratch) -> Vec<PathBuf> {
    let in_layer = |(files, view): (PathBuf, PathBuf)| {
        let entries = WalkDir::new(&files)
            .follow_root_links(false)
            .min_depth(1)
            .contents_first(true)
            .into_iter()
            .flatten();
        entries.filter_map(move |entry| Some(view.join(entry.path().strip_prefix(&files).ok()?)))
    };
    scratch.layers().flat_map(in_layer).collect()
}
