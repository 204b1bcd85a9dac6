//! What travels over LLMP beside LibAFL's own events.

use kraken_policy::roles::Role;
use libafl::monitors::stats::UserStats;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::coverage::metadata::Coverage;
use crate::coverage::regions::Regions;
use crate::limits::{MAX_EDGES, MAX_NEW_INPUTS};

/// A message from a worker that is for the manager alone.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    Failure(Failure),
    /// An input that was cut short.
    Cut(Vec<u8>),
    /// The names in the worker's list of stages. All workers of a campaign have the same list.
    StageNames(Vec<String>),
    /// The `UserStats` that have changed in the worker that has this index.
    UserStats {
        worker: usize,
        stats: Vec<(String, UserStats)>,
    },
}

/// Why an input is announced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputOrigin {
    /// It is one of the seeds.
    Seed,
    /// The stage that has this index in its budget made it.
    Mutation(u8),
    /// It takes the place of the input with the same serial number.
    Replacement,
    /// It was [offered](super::manager::Launcher::offer) with this tag.
    Import(u32),
}

/// An import that is run for the scores of a role has this tag, plus the role's index.
const FIRST_SCORING_TAG: u32 = 2 << 30;

/// The tag of an import that is to be run for the scores of `role`.
pub fn scoring_tag(role: Role) -> u32 {
    FIRST_SCORING_TAG + role as u32
}

/// The `observers_buf` of an `Event::NewTestcase`: all that others need in order not to run the input.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TestcaseInfo {
    pub origin: InputOrigin,
    /// The role that its worker had.
    pub role: Role,
    pub coverage: Coverage,
    pub regions: Regions,
}

impl TestcaseInfo {
    /// Whether its numbers are within the limits. It comes from a process whose memory the target can write.
    pub(super) fn is_plausible(&self) -> bool {
        let Coverage { serial, features, novel, .. } = &self.coverage;
        serial.is_some_and(|serial| (serial as usize) < MAX_NEW_INPUTS)
            && features.iter().chain(novel.iter()).all(|feature| {
                feature.edge().is_some() || feature.stack_level().is_some() || feature.score().is_some()
            })
            && self.regions.0.iter().all(|region| (region as usize) < MAX_EDGES)
    }
}
