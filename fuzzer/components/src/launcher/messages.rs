//! What travels over LLMP beside LibAFL's own events.

use libafl::events::{Event, EventConfig, EventWithStats};
use libafl::executors::ExitKind;
use libafl::monitors::stats::UserStats;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::coverage::{Coverage, Regions};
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
    /// It was [offered](super::manager::Launcher::offer).
    Import(Import),
}

/// Where an input comes from that the manager offers to the workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Import {
    /// From this campaign, which wants it run again.
    Again,
    /// From the user's inbox.
    Inbox,
    /// From another build of the target.
    OtherBuild,
    /// From the target of the project that has this number.
    OtherTarget(u32),
    /// From a store, in the batch that has this tag.
    Store(u32),
}

/// A number that a worker gives to each of its rounds. The launcher counts work and finds by it, and gives it no meaning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label(pub u8);

impl Label {
    /// How many there are.
    pub const COUNT: usize = 2;

    /// Its place in a table. It may come from memory that the target can write.
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

/// The `observers_buf` of an `Event::NewTestcase`: all that others need in order not to run the input.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TestcaseInfo {
    pub origin: InputOrigin,
    /// The label of its round.
    pub label: Label,
    pub coverage: Coverage,
    pub regions: Regions,
}

/// The event that announces `input` with its encoded [`TestcaseInfo`]. Counts are in shared memory, so it has none.
pub(super) fn new_testcase<I>(input: I, info: Vec<u8>) -> EventWithStats<I> {
    let event = Event::NewTestcase {
        input,
        observers_buf: Some(info),
        exit_kind: ExitKind::Ok,
        corpus_size: 0,
        client_config: EventConfig::AlwaysUnique,
        forward_id: None,
    };
    EventWithStats::with_current_time(event, 0)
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
