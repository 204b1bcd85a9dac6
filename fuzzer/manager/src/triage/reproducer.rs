//! Replays inputs, and says which bug each one shows.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::Result;
use kraken_campaign::target::ReportStyle;
use kraken_campaign::target::replay::Replayer;
use kraken_policy::reducer::minimise;
use libafl_kraken::launcher::failure::Cause;

use super::dedup::Deduplicator;
use crate::workdir::Bug;

/// What one replay showed.
#[derive(Debug)]
pub enum ReproResult {
    /// The replay was cancelled before it ended.
    Cancelled,
    /// The target did not fail.
    Passed,
    /// The target failed.
    Failed {
        /// The bug that the failure belongs to.
        bug: Bug,
        /// How the process ended.
        cause: Cause,
        /// What it printed.
        output: String,
    },
}

impl ReproResult {
    /// The id of the bug, if the target failed.
    pub fn id(&self) -> Option<&str> {
        if let Self::Failed { bug, .. } = self { Some(&bug.id) } else { None }
    }
}

/// Runs inputs with a [`Replayer`], and names the bug of each failure with a [`Deduplicator`].
#[derive(Debug)]
pub struct Reproducer {
    replayer: Replayer,
    /// The deduplicator, which also holds the target's symbols.
    pub deduplicator: Deduplicator,
}

impl Reproducer {
    /// Makes a reproducer. `harness_caller` comes from the target's
    /// [`TargetInfo`](kraken_campaign::target::info::TargetInfo).
    pub fn new(replayer: Replayer, harness_caller: u64) -> Self {
        let deduplicator = Deduplicator::new(&replayer.target, harness_caller);
        Self { replayer: Replayer { reports: ReportStyle::Raw, ..replayer }, deduplicator }
    }

    /// Runs `earlier` and then `input` in a fresh process, unless that is `cancelled`.
    pub fn run(
        &mut self,
        earlier: &[&[u8]],
        input: &[u8],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<ReproResult> {
        let replay = if cancelled() { None } else { self.replayer.run_after(earlier, input, cancelled)? };
        let Some(replay) = replay else { return Ok(ReproResult::Cancelled) };
        Ok(replay.cause.map_or(ReproResult::Passed, |cause| ReproResult::Failed {
            bug: self.deduplicator.bug_of(cause, &replay.output),
            cause,
            output: replay.output,
        }))
    }

    /// Shortens `input` for as long as it shows the bug `id`, and tells `progress` each new length. Returns whether
    /// it got to the end before it was `cancelled`.
    pub fn minimise(
        &mut self,
        id: &str,
        earlier: &[&[u8]],
        input: &mut Vec<u8>,
        cancelled: &dyn Fn() -> bool,
        progress: &mut dyn FnMut(usize),
    ) -> Result<bool> {
        // The timeout is doubled, or a slow input would shrink to one that only just exceeds the limit.
        let timeout = self.replayer.limits.timeout;
        self.replayer.limits.timeout = 2 * timeout;
        let search = minimise(input, &mut |shorter| match self.run(earlier, shorter, cancelled) {
            Ok(ReproResult::Cancelled) => Break(Ok(false)),
            Ok(result) => Continue(
                result.id().filter(|&shown| shown == id).inspect(|_| progress(shorter.len())).is_some(),
            ),
            Err(error) => Break(Err(error)),
        });
        self.replayer.limits.timeout = timeout;
        search.break_value().unwrap_or(Ok(true))
    }
}

/// Borrows each of `inputs`.
pub fn slices(inputs: &[Vec<u8>]) -> Vec<&[u8]> {
    inputs.iter().map(Vec::as_slice).collect()
}
