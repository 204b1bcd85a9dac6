//! The history of a campaign's inputs.
//!
//! The final corpus does not tell it: libFuzzer deletes an input once it has a shorter one, and AFL++ writes
//! a trimmed input anew. So the folders are scanned while the engine runs, and each file is kept by a hard
//! link, with the modification time that it had when first seen.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use kraken_targets::inputs::stored::arguments_of;

pub struct Input {
    /// Since the start of the trial.
    pub found: Duration,
    pub path: PathBuf,
}

pub struct History {
    links: PathBuf,
    start: SystemTime,
    /// The links keep these from being reused.
    inodes: HashSet<u64>,
    pub inputs: Vec<Input>,
}

impl History {
    /// `links` must be on the file system of the folders to scan.
    pub fn new(links: PathBuf, start: SystemTime) -> Result<Self> {
        fs::create_dir_all(&links)?;
        Ok(Self { links, start, inodes: HashSet::new(), inputs: Vec::new() })
    }

    /// Keeps the files in `folder` that were not seen before. The folder need not exist yet.
    pub fn scan(&mut self, folder: &Path) -> Result<()> {
        let mut entries = folder.read_dir().into_iter().flatten().flatten().filter(is_input);
        entries.try_for_each(|entry| self.keep(&entry.path(), entry.ino()))
    }

    /// Keeps those of `files` that exist and were not seen before.
    pub fn add(&mut self, files: &[PathBuf]) -> Result<()> {
        files.iter().try_for_each(|file| file.metadata().map_or(Ok(()), |facts| self.keep(file, facts.ino())))
    }

    /// The file may have vanished meanwhile.
    fn keep(&mut self, file: &Path, inode: u64) -> Result<()> {
        if self.inodes.contains(&inode) {
            return Ok(());
        }
        let path = self.links.join(self.inputs.len().to_string());
        match fs::hard_link(file, &path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            linked => linked.with_context(|| format!("cannot link {}", file.display()))?,
        }
        // Only some inputs have any.
        _ = fs::hard_link(arguments_of(file), arguments_of(&path));
        self.inodes.insert(inode);
        let found = written_after(&path, self.start)?;
        self.inputs.push(Input { found, path });
        Ok(())
    }
}

/// Returns when the file was last written, if it exists.
pub fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|facts| facts.modified()).ok()
}

/// Returns how long after `start` the file was last written.
pub fn written_after(file: &Path, start: SystemTime) -> Result<Duration> {
    let written = modified(file).with_context(|| format!("cannot find {}", file.display()))?;
    Ok(written.duration_since(start).unwrap_or_default())
}

/// Engines hide their locks, metadata and half-written files behind a dot.
fn is_input(entry: &DirEntry) -> bool {
    !entry.file_name().as_encoded_bytes().starts_with(b".")
        && entry.file_type().is_ok_and(|kind| !kind.is_dir())
}

/// The visible files directly in `folder`, sorted.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let mut files: Vec<_> = entries.flatten().filter(is_input).map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

/// The files in `folder`, as inputs that a trial has from its start.
pub fn inputs_in(folder: &Path) -> Result<Vec<Input>> {
    Ok(files_in(folder)?.into_iter().map(|path| Input { found: Duration::ZERO, path }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_input_keeps_its_content_and_time() -> Result<()> {
        let root = tempfile::tempdir()?;
        let queue = root.path().join("queue");
        let start = SystemTime::UNIX_EPOCH;
        let write = |name: &str, content: &str, second| {
            fs::write(queue.join(name), content)?;
            fs::File::open(queue.join(name))?.set_modified(start + Duration::from_secs(second))
        };
        let mut history = History::new(root.path().join("links"), start)?;
        history.scan(&queue)?;
        fs::create_dir_all(queue.join("folder"))?;
        write("a", "long", 2)?;
        write(".a.lock", "1", 2)?;
        history.scan(&queue)?;
        history.scan(&queue)?;
        fs::remove_file(queue.join("a"))?;
        write("a", "l", 9)?;
        history.scan(&queue)?;

        let describe = |input: &Input| (input.found.as_secs(), fs::read_to_string(&input.path).unwrap());
        assert_eq!(
            history.inputs.iter().map(describe).collect::<Vec<_>>(),
            [(2, "long".into()), (9, "l".into())]
        );
        Ok(())
    }
}
