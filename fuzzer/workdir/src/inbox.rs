//! `WORK/inbox`, from which a running campaign takes new seeds. Each is moved to `WORK/inbox-taken` once it has been run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::seeds::read_one;
use walkdir::WalkDir;

use crate::WorkDir;
use crate::files::create_private;

/// A file that has changed within this time may still be being written.
const SETTLING_TIME: Duration = Duration::from_millis(400);
/// The most files that are read at once.
const AT_ONCE: usize = 1000;

/// A file in an inbox, as it was when it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InboxFile {
    /// Its path within the inbox.
    pub path: PathBuf,
    /// The hash of its content.
    name: String,
}

impl WorkDir {
    /// The folder into which a user puts new seeds.
    pub fn inbox(&self) -> PathBuf {
        self.root.join("inbox")
    }

    pub(crate) fn inbox_taken(&self) -> PathBuf {
        self.root.join("inbox-taken")
    }

    fn read_inbox_file(&self, path: &Path) -> Option<(InboxFile, Vec<u8>)> {
        let whole = self.inbox().join(path);
        let input = File::open(&whole).and_then(|file| read_one(file, &whole)).ok()?;
        Some((InboxFile { path: path.into(), name: name_of(&input) }, input))
    }

    /// Reads the files of the inbox whose paths within it are `wanted`. One whose name begins with a dot is left alone.
    pub fn read_inbox(&self, wanted: impl Fn(&Path) -> bool) -> impl Iterator<Item = (InboxFile, Vec<u8>)> {
        let inbox = self.inbox();
        let entries = WalkDir::new(&inbox).min_depth(1).into_iter();
        let entries =
            entries.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).flatten();
        let is_settled = |path: &Path| {
            let file = fs::metadata(path).ok().filter(|file| file.is_file());
            file.and_then(|file| file.modified().ok())
                .is_some_and(|time| !time.elapsed().is_ok_and(|age| age < SETTLING_TIME))
        };
        let read = move |entry: walkdir::DirEntry| {
            let path = entry.path().strip_prefix(&inbox).ok()?;
            (wanted(path) && is_settled(entry.path())).then(|| self.read_inbox_file(path))?
        };
        entries.filter_map(read).take(AT_ONCE)
    }

    /// Moves `file` out of the inbox, unless it has been written again since it was read. Returns false if that fails.
    pub fn remove_from_inbox(&self, file: &InboxFile) -> bool {
        let taken = self.inbox_taken();
        let move_it = || fs::rename(self.inbox().join(&file.path), taken.join(&file.name));
        self.read_inbox_file(&file.path).is_none_or(|(now, _)| now != *file)
            || create_private(&taken).and_then(|()| move_it()).is_ok()
    }

    /// Puts `input` into the inbox.
    pub fn put_into_inbox(&self, input: &[u8]) -> anyhow::Result<()> {
        create_private(&self.inbox())?;
        let staged = self.inbox().join(".incoming");
        Ok(fs::write(&staged, input).and_then(|()| fs::rename(&staged, self.inbox().join(name_of(input))))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_has_been_written_again_stays() {
        let (_root, folder) = WorkDir::temporary();
        let path = folder.inbox().join("mine");
        fs::write(&path, "first").unwrap();
        let (first, _) = folder.read_inbox_file("mine".as_ref()).unwrap();
        fs::write(&path, "second").unwrap();
        assert!(folder.remove_from_inbox(&first) && path.exists());
        let (second, _) = folder.read_inbox_file("mine".as_ref()).unwrap();
        assert!(folder.remove_from_inbox(&second) && !path.exists());
    }
}
