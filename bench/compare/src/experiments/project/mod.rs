//! Campaigns on several targets, and on several builds of one.

mod bugs;
mod many;
mod sanitizers;
mod shares;

use anyhow::Result;

use super::lab::Lab;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// The start and the memory of a project of 200 targets
    Many,
    /// Three sanitizers in one campaign, and in three
    Sanitizers,
    /// The new edges of a project, and those of equal shares
    Shares,
    /// Known bugs with a plain build and `--also`, and with ASan alone
    Bugs,
}

impl Part {
    pub fn run(self, lab: &Lab) -> Result<String> {
        match self {
            Self::Many => many::measure(lab),
            Self::Sanitizers => sanitizers::measure(lab),
            Self::Shares => shares::measure(lab),
            Self::Bugs => bugs::measure(lab),
        }
    }
}
