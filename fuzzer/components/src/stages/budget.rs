//! How the stages divide time among themselves, and once-only work among the workers.

use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;
use kraken_policy::bandit::{ArmStats, time_shares};
use libafl::corpus::Corpus;
use libafl::{Error, HasMetadata};
use serde::{Deserialize, Serialize};

use super::bounds::StageState;
use super::trials::Parent;
use crate::coverage::metadata::Coverage;
use crate::tally::Tally;

/// The share of time that is split evenly among the other jobs, whichever pays.
const EXPLORATION: f64 = 0.1;
/// Trimming pays only later, through speed, so it gets a fixed share.
const TRIM_SHARE: f64 = 0.15;

/// An input's cell of claims has a bit for each job, and above those the number of bytes swept.
const SWEPT_BYTE: u32 = 1 << 8;
const MAX_SWEPT: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Job {
    Mutate,
    Solve,
    Climb,
    Sweep,
    Trim,
}

/// Test case metadata: its claims, where there is no campaign to hold them.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Claims(u32);

libafl_bolts::impl_serdeany!(Claims);

/// Shares time among stages by the coverage that each finds, and sees that work which pays only once is done once
/// for each input. A clone is the same budget.
#[derive(Debug, Clone)]
pub struct Budget {
    tally: Tally,
    claims: Option<SharedCells>,
    only_mutates: bool,
}

impl Budget {
    /// A budget for the stages of one fuzzer.
    pub fn new() -> Result<Self, Error> {
        Ok(Self { tally: Tally::new(Job::Trim as usize + 1)?, claims: None, only_mutates: false })
    }

    /// `claims` has a cell for each serial number, and is the same for all workers.
    #[doc(hidden)]
    pub fn with_claims(self, claims: SharedCells) -> Self {
        Self { claims: Some(claims), ..self }
    }

    /// If `only_mutates`, no other stage gets any time: their edits would spoil a custom mutator's format.
    #[doc(hidden)]
    pub fn only_mutating(self, only_mutates: bool) -> Self {
        Self { only_mutates, ..self }
    }

    pub(super) fn spend(&self, job: Job, record: ArmStats) {
        self.tally.add(job as usize, record);
    }

    /// Gives the picked input the claims that `change` makes of its present ones, if any. Returns those it had.
    fn update(&self, state: &impl StageState, change: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let mut testcase = state.corpus().get(state.current_corpus_id().ok()??).ok()?.borrow_mut();
        if let Some(cells) = &self.claims {
            let serial = testcase.metadata_map().get::<Coverage>()?.serial?;
            return cells.all().get(serial as usize)?.fetch_update(Relaxed, Relaxed, change).ok();
        }
        let Claims(claims) = testcase.metadata_or_insert_with(Claims::default);
        Some(std::mem::replace(claims, change(*claims)?))
    }

    /// Whether this worker should do `job` on the picked input now. It is true at most once for each input, and
    /// only while the job is within its share of time.
    pub(super) fn claim(&self, job: Job, state: &impl StageState) -> bool {
        let bit = 1 << job as u32;
        self.update(state, |claims| (claims & bit == 0 && self.is_due(job)).then_some(claims | bit)).is_some()
    }

    /// The next byte of the picked input that no worker has swept, if it is time for one.
    pub(super) fn claim_byte(&self, state: &impl StageState) -> Option<usize> {
        let (len, next) = (Parent::len(state).min(MAX_SWEPT), |claims: u32| (claims / SWEPT_BYTE) as usize);
        self.update(state, |claims| {
            (next(claims) < len && self.is_due(Job::Sweep)).then(|| claims + SWEPT_BYTE)
        })
        .map(next)
    }

    /// Whether `job` is within its share of time.
    fn is_due(&self, job: Job) -> bool {
        if self.only_mutates {
            return false;
        }
        let records = self.tally.records();
        let share = match job {
            Job::Trim => TRIM_SHARE,
            _ => time_shares(&records[..Job::Trim as usize], EXPLORATION)[job as usize],
        };
        records[job as usize].cost <= share * records.iter().map(|record| record.cost).sum::<f64>()
    }
}
