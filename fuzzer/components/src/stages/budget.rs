//! How the stages divide time among themselves, and once-only work among the workers.

use std::io;

use kraken_policy::bandit::{Record, time_shares};

use crate::Cells;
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

/// Shared by the stages of one worker. A clone is the same budget.
#[derive(Debug, Clone)]
pub struct Budget {
    tally: Tally,
    claims: Cells,
    only_mutates: bool,
}

impl Budget {
    /// `claims` has a cell for each serial number, and is the same for all workers.
    pub fn new(claims: Cells) -> io::Result<Self> {
        Ok(Self { tally: Tally::new(Job::Trim as usize + 1)?, claims, only_mutates: false })
    }

    /// If `only_mutates`, no other stage gets any time: their edits would spoil a custom mutator's format.
    pub fn only_mutating(self, only_mutates: bool) -> Self {
        Self { only_mutates, ..self }
    }

    pub(super) fn spend(&self, job: Job, record: Record) {
        self.tally.add(job as usize, record);
    }

    /// Whether this worker should do `job` on the input `serial` now. It is true at most once for each
    /// input, and only while the job is within its share of time.
    pub(super) fn claim(&self, job: Job, serial: Option<u32>) -> bool {
        let bit = 1 << job as u32;
        let unclaimed =
            serial.map(|serial| serial as usize).filter(|&serial| self.claims.get(serial) & bit == 0);
        unclaimed.is_some_and(|serial| self.is_due(job) && self.claims.claim(serial, bit))
    }

    /// The next of the `len` bytes of the input `serial` that no worker has swept, if it is time for one.
    pub(super) fn claim_byte(&self, serial: Option<u32>, len: usize) -> Option<usize> {
        let cell = serial? as usize;
        let next =
            |claims: u32| Some((claims / SWEPT_BYTE) as usize).filter(|&byte| byte < len.min(MAX_SWEPT));
        next(self.claims.get(cell)).filter(|_| self.is_due(Job::Sweep))?;
        next(self.claims.add(cell, SWEPT_BYTE))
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
