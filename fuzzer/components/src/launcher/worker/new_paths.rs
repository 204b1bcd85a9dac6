//! Picks the executions that are worth checking on another build of the target, as SAND does.
//!
//! A *path* is the set of edges that one execution reaches, without their order or their counts.

use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;
use libafl::Error;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::inputs::BytesInput;
use libafl_bolts::tuples::MatchName;

use super::connection::ManagerConnection;
use crate::coverage::{EdgeObserver, observer};
use crate::launcher::shm::campaign::PATH_HASH_BITS;
use crate::launcher::shm::input_queue::has_room;
use crate::launcher::shm::worker::{NEW_PATHS_LEN, WorkerShm};

/// A feedback that keeps nothing. It queues each input whose path no worker has queued before, for the manager to
/// [take](crate::launcher::manager::Launcher::take_new_paths).
///
/// While the queue is full it hashes nothing, so a path that is missed then can still be queued later.
#[derive(Debug)]
pub struct NewPathFeedback {
    is_on: bool,
    shm: WorkerShm,
    seen: SharedCells,
}

impl NewPathFeedback {
    /// Makes the feedback for the worker that has this `connection`. It does nothing unless it `is_on`.
    pub fn new(connection: &ManagerConnection, is_on: bool) -> Self {
        Self { is_on, shm: connection.shm.clone(), seen: connection.campaign_shm.seen_paths() }
    }

    #[inline(never)]
    fn queue_if_new(&self, input: &[u8], edges: &EdgeObserver) {
        let counters = self.shm.counters();
        let backlog = counters.paths_written.load(Relaxed).saturating_sub(counters.paths_taken.load(Relaxed));
        // The kept inputs are checked in any case.
        if edges.is_novel || !has_room(backlog as usize, input.len(), NEW_PATHS_LEN) {
            return;
        }
        let place = (edges.path_hash() >> (u64::BITS - PATH_HASH_BITS)) as usize;
        let bit = 1 << (place % 32);
        if self.seen.claim(place / 32, bit) {
            self.shm.new_paths().put(input);
        }
    }
}

impl<S> StateInitializer<S> for NewPathFeedback {}

impl<EM, OT: MatchName, S> Feedback<EM, BytesInput, OT, S> for NewPathFeedback {
    #[inline]
    fn is_interesting(
        &mut self,
        _: &mut S,
        _: &mut EM,
        input: &BytesInput,
        observers: &OT,
        _: &ExitKind,
    ) -> Result<bool, Error> {
        if self.is_on {
            self.queue_if_new(input.as_ref(), observer(observers, "edges")?);
        }
        Ok(false)
    }
}

named!(NewPathFeedback, "new paths");
