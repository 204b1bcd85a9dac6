//! Replays inputs, and says which bug each one shows.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use anyhow::Result;
use kraken_policy::reducer::minimise;
use kraken_targets::ReportStyle;
use kraken_targets::info::TargetInfo;
use kraken_targets::replay::Replayer;
use kraken_workdir::{Bug, Finding};
use libafl_kraken::launcher::failure::Cause;

use crate::dedup::Deduplicator;
use crate::exclusion::Exclusion;

/// What one replay showed.
#[derive(Debug)]
pub enum ReproResult {
    /// The replay was cancelled before it ended.
    Cancelled,
    /// The target did not fail.
    Passed,
    /// The target failed.
    Failed {
        /// The bugs that the failure belongs to. There is at least one, and only leaks can be several.
        bugs: Vec<Bug>,
        /// How the process ended.
        cause: Cause,
        /// What it printed.
        output: String,
    },
}

impl ReproResult {
    /// The bugs that the replay showed.
    pub fn bugs(&self) -> &[Bug] {
        if let Self::Failed { bugs, .. } = self { bugs } else { &[] }
    }

    /// Whether the replay showed the bug `id`.
    pub fn shows(&self, id: &str) -> bool {
        self.bugs().iter().any(|bug| bug.id == id)
    }

    /// Whether the replay showed a bug of the kind of `finding`.
    pub(super) fn shows_kind_of(&self, finding: &Finding) -> bool {
        self.bugs().iter().any(|bug| bug.kind == finding.details.kind)
    }

    /// The bug that is `finding`, or else the first.
    pub fn bug_for(&self, finding: Option<&Finding>) -> Option<&Bug> {
        self.bugs().iter().find(|bug| finding.is_some_and(|finding| finding.is(bug))).or(self.bugs().first())
    }
}

/// Runs inputs with a [`Replayer`], and names the bug of each failure with a [`Deduplicator`].
#[derive(Debug)]
pub struct Reproducer {
    /// How it runs the target, unless a run has a replayer of its own.
    pub replayer: Replayer,
    /// The deduplicator, which also holds the target's symbols.
    pub deduplicator: Deduplicator,
    /// If this is set, a replay waits while another thread needs the target to itself.
    pub(super) exclusion: Option<Arc<Exclusion>>,
}

impl Reproducer {
    /// Makes a reproducer. `harness_caller` comes from the target's [`TargetInfo`].
    pub fn new(replayer: Replayer, harness_caller: u64) -> Self {
        Self { deduplicator: Deduplicator::new(&replayer.target, harness_caller), replayer, exclusion: None }
    }

    /// Makes a reproducer, for which the target must be started once.
    pub fn start(replayer: Replayer) -> Result<Self> {
        let harness_caller = TargetInfo::take(&replayer.target)?.harness_caller;
        Ok(Self::new(replayer, harness_caller))
    }

    /// Runs `earlier` and then `input` in a fresh process, unless that is `cancelled`.
    pub fn run(
        &mut self,
        earlier: &[&[u8]],
        input: &[u8],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<ReproResult> {
        self.run_with(self.replayer.clone(), earlier, input, cancelled)
    }

    /// Like [`Self::run`], with another `replayer` of the same build.
    pub(super) fn run_with(
        &mut self,
        replayer: Replayer,
        earlier: &[&[u8]],
        input: &[u8],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<ReproResult> {
        let replayer = Replayer { reports: ReportStyle::Raw, ..replayer };
        let guard = self.exclusion.as_ref().map(|exclusion| exclusion.share());
        let replay = if cancelled() { None } else { replayer.run_after(earlier, input, cancelled)? };
        drop(guard);
        let Some(replay) = replay else { return Ok(ReproResult::Cancelled) };
        Ok(replay.cause.map_or(ReproResult::Passed, |cause| ReproResult::Failed {
            bugs: self.deduplicator.bugs_of(cause, &replay.output),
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
            Ok(result) => Continue(result.shows(id).then(|| progress(shorter.len())).is_some()),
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
