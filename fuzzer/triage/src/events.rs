//! What a campaign tells the program that runs it.

use kraken_workdir::{Finding, Status};

/// Something that the user should learn while a campaign runs.
#[derive(Debug)]
pub enum CampaignEvent {
    /// The latest counts. All that they count is already on disk.
    Status(Box<Status>),
    /// A line for the user. It may hold text from the target.
    Note(String),
    /// A finding that the work folder did not have before has been saved.
    Finding(Box<Finding>),
    /// The annealer has changed the number of workers, for this reason.
    Resized(String),
    /// The process is about to stop itself, at Ctrl-Z.
    Suspending,
    /// A new finding could not be saved. The text holds its input in base64.
    Unsaved(String),
    /// The work folder could not be written for so long that the campaign ends.
    Unwritable,
    /// The campaign has left something undone, such as its last sync. That is an error unless there is a new finding.
    Incomplete(anyhow::Error),
}

impl CampaignEvent {
    /// Gives it to `tell`. A finding counts as announced only after that, so that no kill can lose the news.
    pub fn deliver(self, tell: &mut dyn FnMut(Self)) {
        let finding = if let Self::Finding(finding) = &self { Some(finding.clone()) } else { None };
        tell(self);
        finding.inspect(|finding| finding.mark_announced());
    }
}
