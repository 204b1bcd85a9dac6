//! What a campaign tells the program that runs it.

use crate::workdir::{Finding, Status};

/// What a campaign has to tell its user as it goes.
#[derive(Debug)]
pub enum CampaignEvent {
    /// The counts, of which everything is on disk.
    Status(Box<Status>),
    /// A line for the user. It may hold text from the target.
    Note(String),
    /// A failure that the folder did not have before.
    Finding(Box<Finding>),
    /// The annealer has changed the number of workers, for this reason.
    Resized(String),
    /// The process is about to stop itself, at Ctrl-Z.
    Suspending,
    /// A new failure that could not be written, with its input in base64.
    Unsaved(String),
    /// The folder could not be written for so long that the campaign ends.
    Unwritable,
    /// At the end, the peers could not be sent all that the folder has, for this reason.
    Unsent(anyhow::Error),
}
