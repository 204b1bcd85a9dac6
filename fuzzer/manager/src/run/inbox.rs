//! Hands the files that a user or a script puts into `WORK/inbox` to the running workers.

use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;

use crate::workdir::WorkDir;

/// The tag of such an input. No import from a store has it.
pub(super) const INBOX_TAG: u32 = u32::MAX - 2;

/// See the [module](self).
#[derive(Debug)]
pub(super) struct Inbox {
    pub folder: WorkDir,
    /// The length to which the workers cut an input.
    pub max_len: usize,
}

impl Inbox {
    /// Queues the files that have come, and returns the lines for the user.
    pub(super) fn deliver(&self, launcher: &mut Launcher<BytesInput>) -> Vec<String> {
        let mut notes = Vec::new();
        if launcher.is_seeded() {
            let mut cut = 0;
            let taken = self.folder.take_from_inbox(|_, input| {
                let is_queued = launcher.offer(INBOX_TAG, input);
                cut += usize::from(is_queued && input.len() > self.max_len);
                is_queued
            });
            notes.extend((taken > 0).then(|| format!("took {taken} inputs from the inbox")));
            notes.extend((cut > 0).then(|| {
                format!("warning: {cut} of those are cut to {} bytes: see --max-len", self.max_len)
            }));
        }
        notes
    }
}
