//! What it costs to confine a target.

mod executions;
mod start;

use anyhow::Result;

use super::lab::Lab;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// The confined speed over the unconfined
    Executions,
    /// The time that is added to `kraken repro`
    Start,
}

impl Part {
    pub fn run(self, lab: &Lab) -> Result<String> {
        match self {
            Self::Executions => executions::measure(lab),
            Self::Start => start::measure(lab),
        }
    }
}
