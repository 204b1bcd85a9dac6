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
    /// It was cancelled.
    Nothing,
    /// The target did not fail.
    Pass,
    /// It failed in this way, and printed this.
    Failure(Bug, Cause, String),
}

impl ReproResult {
    /// The id of the bug, if the target failed.
    pub fn id(&self) -> Option<&str> {
        if let Self::Failure(bug, ..) = self { Some(&bug.id) } else { None }
    }
}

/// A [`Replayer`] with a [`Deduplicator`].
#[derive(Debug)]
pub struct Reproducer {
    replayer: Replayer,
    /// See [`Deduplicator`].
    pub deduplicator: Deduplicator,
}

impl Reproducer {
    /// `harness_caller` is from the target's [`TargetInfo`](kraken_campaign::target::info::TargetInfo).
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
        let Some(replay) = replay else { return Ok(ReproResult::Nothing) };
        Ok(replay.cause.map_or(ReproResult::Pass, |cause| {
            ReproResult::Failure(self.deduplicator.bug_of(cause, &replay.output), cause, replay.output)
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
        // Or a slow input would shrink to one that only just passes the limit.
        let timeout = self.replayer.limits.timeout;
        self.replayer.limits.timeout = 2 * timeout;
        let search = minimise(input, &mut |shorter| match self.run(earlier, shorter, cancelled) {
            Ok(ReproResult::Nothing) => Break(Ok(false)),
            Ok(showing) => Continue(
                showing.id().filter(|&shown| shown == id).inspect(|_| progress(shorter.len())).is_some(),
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
