//! `WORK/inbox`, from which a running campaign takes new seeds. Each is then moved to `WORK/inbox-taken`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kraken_campaign::inputs::corpus::name_of;
use kraken_campaign::inputs::seeds::read_one;
use walkdir::WalkDir;

use super::WorkDir;
use super::files::create_private;

/// A file that has changed within this time may still be being written.
const SETTLING_TIME: Duration = Duration::from_millis(400);
/// The most files that are taken at once.
const AT_ONCE: usize = 1000;

impl WorkDir {
    pub(crate) fn inbox(&self) -> PathBuf {
        self.root.join("inbox")
    }

    /// Calls `take` with the path within the inbox and the content of each of its files, and returns how many it accepted.
    /// A file whose name begins with a dot is left alone.
    pub(crate) fn take_from_inbox(&self, mut take: impl FnMut(&Path, &[u8]) -> bool) -> usize {
        let inbox = self.inbox();
        let taken = self.root.join("inbox-taken");
        let entries = WalkDir::new(&inbox).min_depth(1).into_iter();
        let entries =
            entries.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).flatten();
        let is_settled = |path: &PathBuf| {
            let file = fs::metadata(path).ok().filter(|file| file.is_file());
            file.and_then(|file| file.modified().ok())
                .is_some_and(|time| !time.elapsed().is_ok_and(|age| age < SETTLING_TIME))
        };
        let take_file = |path: &PathBuf| {
            let Ok(input) = File::open(path).and_then(|file| read_one(file, path)) else { return false };
            // It is moved first, so that a file which cannot be moved is not taken again and again.
            let moved = taken.join(name_of(&input));
            create_private(&taken).and_then(|()| fs::rename(path, &moved)).is_ok()
                && (take(path.strip_prefix(&inbox).unwrap_or(path), &input)
                    || fs::rename(&moved, path).is_err())
        };
        entries.map(walkdir::DirEntry::into_path).filter(is_settled).take(AT_ONCE).filter(take_file).count()
    }

    /// Puts `input` into the inbox.
    pub(crate) fn put_into_inbox(&self, input: &[u8]) -> anyhow::Result<()> {
        create_private(&self.inbox())?;
        let staged = self.inbox().join(".incoming");
        Ok(fs::write(&staged, input).and_then(|()| fs::rename(&staged, self.inbox().join(name_of(input))))?)
    }
}
