//! The fuzz process's part in keeping costly inputs from taking its time. The supervisor's is in `supervisor::pacer`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kraken_os::clock::{ticks, working_ticks};
use kraken_policy::avoidance::Rule;

use super::connection::ManagerConnection;
use crate::coverage::Coverage;
use crate::launcher::shm::costly_inputs::{LANE_EMPTY, LANE_READY, LANE_RUNNING, SharedRule};
use crate::launcher::shm::worker::bump;

/// The rules that apply to the children of one input.
#[derive(Debug, Default)]
pub struct Avoidance(Vec<Rule>);

impl Avoidance {
    /// Whether `input` should not be run, because others like it have lately been costly.
    #[inline]
    pub fn avoids(&self, input: &[u8], connection: &ManagerConnection) -> bool {
        let is_avoided = self.0.iter().any(|rule| rule.matches(input));
        if is_avoided {
            bump(&connection.shm.counters().avoided, 1);
        }
        is_avoided
    }
}

impl ManagerConnection {
    /// Lets the supervisor cut short the children of `parent`, which has this `coverage`, and returns the rules for them.
    pub fn begin_children(&self, parent: &[u8], coverage: Option<&Coverage>) -> Avoidance {
        let counters = self.shm.counters();
        counters.parent_cost.store(coverage.map_or(0, |coverage| coverage.cost), Relaxed);
        let serial = coverage.and_then(|coverage| coverage.serial);
        counters.parent_serial.store(serial.map_or(u64::MAX, u64::from), Relaxed);
        let header = self.shm.header();
        let rules = header.rules.iter().take(header.rule_count.load(Relaxed) as usize);
        let in_force = rules.filter(|rule| ticks() < rule.avoided_until.load(Relaxed)).map(SharedRule::get);
        // The parent passes, so a rule that matches it says nothing about its children.
        Avoidance(in_force.filter(|rule| !rule.matches(parent)).collect())
    }

    /// The serial number of the input that was picked last, even by an earlier fuzz process.
    pub fn last_parent(&self) -> usize {
        self.shm.counters().parent_serial.load(Relaxed) as usize
    }

    /// Gives every input its full time again.
    pub fn end_children(&self) {
        self.shm.counters().parent_cost.store(0, Relaxed);
    }

    /// Calls `run` with the input whose turn it is in the slow lane, if there is one. `run` returns whether that is kept.
    #[inline]
    pub(in crate::launcher) fn run_slow_lane<E>(
        &self,
        run: impl FnOnce(Vec<u8>) -> Result<bool, E>,
    ) -> Result<(), E> {
        let header = self.shm.header();
        if header.lane_state.load(Acquire) != LANE_READY {
            return Ok(());
        }
        let parent_cost = header.lane_parent_cost.load(Relaxed);
        // The first execution of a process is never cut short.
        if parent_cost > 0 && self.shm.executions() == header.executions_at_fork.load(Relaxed) {
            return Ok(());
        }
        self.unguarded(|| header.lane_state.store(LANE_RUNNING, Release));
        self.shm.counters().parent_cost.store(parent_cost, Relaxed);
        let started = working_ticks();
        let is_kept = run(self.shm.lane()[..header.lane_len.load(Relaxed) as usize].into());
        self.end_children();
        self.unguarded(|| {
            header.lane_ticks.store(working_ticks().saturating_sub(started), Relaxed);
            header.lane_is_kept.store(matches!(is_kept, Ok(true)).into(), Relaxed);
            header.lane_state.store(LANE_EMPTY, Release);
        });
        is_kept.map(drop)
    }
}
