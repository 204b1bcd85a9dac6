//! The scratch area of a confined process: how full it is, and how to put it back as it was.
//!
//! It has a numbered *layer* for each private folder. A layer's `files` holds what the process has changed, and its
//! `view` is a link to the place where the process sees that.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::unistd::Pid;
use rustix::fs::fstatvfs;
use walkdir::WalkDir;

use crate::process::procfs;

/// The most bytes in one scratch area.
pub const MAX_BYTES: u64 = 1 << 30;
/// The most files and folders in one scratch area.
pub const MAX_FILES: u64 = 100_000;
/// The variable that holds the number of the descriptor under which a process has its scratch area.
pub(super) const VARIABLE: &str = "KRAKEN_SCRATCH";
/// A snapshot has the content of the files up to this length.
const MAX_KEPT_LEN: u64 = 16 << 20;
/// An area that is no file system of its own must be measured file by file, which is done this often.
const WALKING_INTERVAL: Duration = Duration::from_millis(500);

/// The folder of one layer.
pub(super) struct Layer(PathBuf);

impl Layer {
    pub(super) fn at(scratch: &Path, number: usize) -> Self {
        Self(scratch.join(number.to_string()))
    }

    pub(super) fn create(scratch: &Path, number: usize, view: &Path) -> io::Result<Self> {
        let layer = Self::at(scratch, number);
        fs::create_dir_all(layer.files())?;
        symlink(view, layer.view()).map(|()| layer)
    }

    pub(super) fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// The folder that an overlay needs for itself.
    pub(super) fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    fn view(&self) -> PathBuf {
        self.0.join("view")
    }
}

/// One entry of a layer, as far as a change to it matters.
#[derive(Debug, PartialEq, Eq)]
enum Entry {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        len: u64,
        modified: SystemTime,
    },
    /// A link, a pipe, or an overlay's mark for an entry that has been removed.
    Other {
        inode: u64,
    },
}

/// What a scratch area held at one time, by the paths at which the process sees it.
#[derive(Debug)]
pub struct Snapshot {
    entries: BTreeMap<PathBuf, Entry>,
    contents: BTreeMap<PathBuf, Vec<u8>>,
}

/// The private place to which the writes of a confined process go.
#[derive(Debug)]
pub struct Scratch {
    folder: File,
    /// How full it was when that was first measured, and when it was last measured.
    measured: Option<(f64, Instant)>,
}

impl Scratch {
    /// Opens the scratch area of `process`, if that is confined.
    pub fn of(process: Pid) -> Option<Self> {
        let descriptor: u32 = procfs::variable(process, VARIABLE)?.parse().ok()?;
        let path = PathBuf::from(format!("/proc/{process}/fd/{descriptor}"));
        // The process may have closed it, and opened something else.
        Layer::at(&path, 0).view().is_symlink().then_some(())?;
        Some(Self { folder: File::open(path).ok()?, measured: None })
    }

    /// The number of files that it has room for, if it is a file system of its own.
    pub(super) fn free_files(&self) -> Option<u64> {
        fstatvfs(&self.folder).ok().filter(|system| system.f_files == MAX_FILES).map(|own| own.f_ffree)
    }

    /// The `files` and the `view` of each layer.
    pub(super) fn layers(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let root = procfs::path_of_descriptor(self.folder.as_fd());
        let layers = (0..).map(move |number| Layer::at(&root, number));
        layers.map_while(|layer| Some((layer.files(), fs::read_link(layer.view()).ok()?)))
    }

    /// Returns the share that is in use of the limit on bytes, or of that on files if that is greater.
    fn fullness(&self) -> Option<f64> {
        let own = fstatvfs(&self.folder).ok().filter(|system| system.f_files == MAX_FILES);
        let (bytes, files) = match own {
            Some(own) => ((own.f_blocks - own.f_bfree) * own.f_frsize, own.f_files - own.f_ffree),
            None if self.measured.is_some_and(|(_, time)| time.elapsed() < WALKING_INTERVAL) => return None,
            None => {
                let entries = self.layers().flat_map(|(files, _)| WalkDir::new(files)).flatten();
                let blocks = |entry: walkdir::DirEntry| {
                    if entry.path_is_symlink() { 0 } else { entry.metadata().map_or(0, |file| file.blocks()) }
                };
                entries.fold((0, 0), |(bytes, files), entry| (bytes + 512 * blocks(entry), files + 1))
            }
        };
        Some(f64::max(bytes as f64 / MAX_BYTES as f64, files as f64 / MAX_FILES as f64))
    }

    /// Returns whether the process should be replaced before its writes begin to fail. Call it often.
    pub fn is_running_out(&mut self) -> bool {
        let Some(fullness) = self.fullness() else { return false };
        let first = self.measured.map_or(fullness, |(first, _)| first);
        self.measured = Some((first, Instant::now()));
        is_running_out(first, fullness)
    }

    fn entries(&self) -> io::Result<BTreeMap<PathBuf, Entry>> {
        let mut entries = BTreeMap::new();
        for (files, view) in self.layers() {
            for found in WalkDir::new(&files) {
                let found = found?;
                let entry = match found.file_type() {
                    kind if kind.is_dir() => Entry::Folder { mode: found.metadata()?.mode() },
                    kind if kind.is_file() => {
                        let file = found.metadata()?;
                        Entry::File { mode: file.mode(), len: file.len(), modified: file.modified()? }
                    }
                    _ => Entry::Other { inode: walkdir::DirEntryExt::ino(&found) },
                };
                entries.insert(view.join(found.path().strip_prefix(&files).unwrap_or(found.path())), entry);
            }
        }
        Ok(entries)
    }

    /// Records what the area holds. It must be this process's own.
    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let entries = self.entries()?;
        let content = |(path, entry): (&PathBuf, &Entry)| match entry {
            Entry::File { len: 0, .. } => Some((path.clone(), Vec::new())),
            Entry::File { len: ..=MAX_KEPT_LEN, .. } => Some((path.clone(), fs::read(path).ok()?)),
            _ => None,
        };
        Ok(Snapshot { contents: entries.iter().filter_map(content).collect(), entries })
    }

    /// Undoes all that has been done since `snapshot`, and returns whether that has worked.
    ///
    /// An overlay may be changed only through its view, where a real file cannot be brought back once it has been
    /// overwritten or removed. Only a new scratch area helps then.
    pub fn restore(&self, snapshot: &Snapshot) -> bool {
        let Ok(present) = self.entries() else { return false };
        if present == snapshot.entries {
            return true;
        }
        for path in present.keys().rev().filter(|path| !snapshot.entries.contains_key(*path)) {
            _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        }
        for (path, content) in &snapshot.contents {
            if let (old @ Entry::File { modified, .. }, new @ Some(Entry::File { .. })) =
                (&snapshot.entries[path], present.get(path))
                && Some(old) != new
            {
                _ = File::create(path)
                    .and_then(|mut file| file.write_all(content).and_then(|()| file.set_modified(*modified)));
            }
        }
        self.entries().is_ok_and(|entries| entries == snapshot.entries)
    }
}

/// Returns whether half of the room has gone that was there at the `first` measurement. Both are shares of the limit.
fn is_running_out(first: f64, now: f64) -> bool {
    now >= (first.min(1.0) + 1.0) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_process_needs_for_its_start_does_not_make_it_run_out() {
        for (first, now, expected) in [
            (0.0, 0.4, false),
            (0.0, 0.5, true),
            (0.6, 0.7, false),
            (0.6, 0.8, true),
            (1.0, 1.0, true),
            (3.0, 3.0, true),
        ] {
            assert_eq!(is_running_out(first, now), expected, "{first} {now}");
        }
    }
}
