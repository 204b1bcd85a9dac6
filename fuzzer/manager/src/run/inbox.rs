//! Hands the files that a user or a script puts into `WORK/inbox` to the running workers. A file stays there until it has
//! been run, so that the next run takes up what this one did not get to.

use std::collections::HashSet;
use std::path::PathBuf;

use kraken_workdir::{InboxFile, WorkDir};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::messages::Import;

/// See the [module](self).
#[derive(Debug)]
pub(super) struct Inbox {
    folder: WorkDir,
    /// The length to which the workers cut an input.
    max_len: usize,
    /// The paths of the files that the workers have been given, and that are still in the inbox.
    known: HashSet<PathBuf>,
    /// The files that they may not have run yet.
    offered: Vec<InboxFile>,
    /// The files that they have run, though the manager may not have read the results yet.
    finished: Vec<InboxFile>,
}

impl Inbox {
    pub(super) fn new(folder: WorkDir, max_len: usize) -> Self {
        Self { folder, max_len, known: HashSet::new(), offered: Vec::new(), finished: Vec::new() }
    }

    /// Queues the files that have come, and returns a warning for the user if one is due.
    pub(super) fn deliver(&mut self, launcher: &mut Launcher<BytesInput>) -> Option<String> {
        launcher.is_seeded().then_some(())?;
        let mut cut = 0;
        let before = self.offered.len();
        for (file, input) in self.folder.read_inbox(|path| !self.known.contains(path)) {
            if !launcher.offer(Import::Inbox, &input) {
                break;
            }
            cut += usize::from(input.len() > self.max_len);
            self.offered.push(file);
        }
        self.known.extend(self.offered[before..].iter().map(|file| file.path.clone()));
        (cut > 0).then(|| {
            format!("warning: {cut} inputs in the inbox are cut to {} bytes: see --max-len", self.max_len)
        })
    }

    /// Returns the files that had been run at the last call. The launcher must have been polled since, or have finished.
    pub(super) fn take_finished(&mut self, launcher: &Launcher<BytesInput>) -> Vec<InboxFile> {
        let now = if launcher.has_run_all_offers() { std::mem::take(&mut self.offered) } else { Vec::new() };
        std::mem::replace(&mut self.finished, now)
    }

    /// Notes that these `files` have left the inbox, so that another file may come under one of their names.
    pub(super) fn forget(&mut self, files: impl Iterator<Item = InboxFile>) {
        files.for_each(|file| _ = self.known.remove(&file.path));
    }
}
