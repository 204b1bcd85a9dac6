//! Keeps costly inputs from taking a worker's time, and counts the time that they do take.
//!
//! An execution that takes far longer than its parent is cut short, and its input goes to the slow lane. Each
//! input that ends a fuzz process is shown to a learner of rules. Inputs that match a rule are then avoided, for a time
//! in proportion to what the last of them cost.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use kraken_os::clock::ticks;
use kraken_policy::avoidance::Learner;
use kraken_policy::slow::slow_above;
use kraken_policy::slow_lane::{Outcome, SlowLane, Turn, cut_time};

use crate::launcher::failure::{Cause, Failure};
use crate::launcher::shm::costly_inputs::{LANE_EMPTY, LANE_READY, LANE_RUNNING, MAX_RULES};
use crate::launcher::shm::worker::{WorkerShm, bump};

/// The inputs that match any rule may together take about one part in this many of the time.
const AVOIDANCE_FACTOR: u32 = 30;
/// Rules are learned only while costly inputs have taken more than this share of the time.
const TOLERATED_SHARE: f64 = 0.03;
/// How many of the inputs before a costly one are shown to the learner.
const PASSING_PER_FAILURE: usize = 256;

/// See the [module](self).
pub(super) struct Pacer<'a> {
    shm: &'a WorkerShm,
    is_on: bool,
    timeout: Duration,
    started: Instant,
    ticks_at_start: u64,
    lane: SlowLane,
    /// Whether the last process has ended on an input of a search, whose zeros would pass for the cause.
    has_ended_on_zeros: bool,
    /// The cost of the latest parent whose child has ended a process, and at least 1.
    last_parent_cost: u64,
    learner: Learner,
    /// The time that the learner has taken.
    learning: Duration,
    /// The number of rules that have been learned. Past the most, each replaces the oldest.
    rules: usize,
    /// When the present fuzz process was started, or the last one ended, in ticks. It is `None` once that is counted.
    restart_began: Option<u64>,
    /// What the last restart took.
    restart_time: Duration,
    /// What the present process's first execution has taken so far. A target may set itself up in that.
    pub first_execution_time: Duration,
    /// The least that an earlier process's took. A set-up is in all of them, and a slow input only in some.
    least_first_execution_time: Duration,
    lost: Duration,
}

/// Reads the places in the code from the stacks in `output`, to within a few instructions.
fn places_in(output: &[u8]) -> Vec<u64> {
    let text = String::from_utf8_lossy(output);
    let offsets =
        text.split("+0x").skip(1).filter_map(|rest| u64::from_str_radix(rest.split_once(')')?.0, 16).ok());
    offsets.map(|offset| offset >> 6).collect()
}

impl<'a> Pacer<'a> {
    /// If `is_on` is false, it only counts the time.
    pub(super) fn new(shm: &'a WorkerShm, is_on: bool, timeout: Duration) -> Self {
        Self {
            shm,
            is_on,
            timeout,
            started: Instant::now(),
            ticks_at_start: ticks(),
            lane: SlowLane::default(),
            has_ended_on_zeros: false,
            last_parent_cost: 1,
            learner: Learner::default(),
            learning: Duration::ZERO,
            rules: 0,
            restart_began: Some(ticks()),
            restart_time: Duration::ZERO,
            first_execution_time: Duration::ZERO,
            least_first_execution_time: Duration::MAX,
            lost: Duration::ZERO,
        }
    }

    fn ticks_per_second(&self) -> f64 {
        ticks().saturating_sub(self.ticks_at_start).max(1) as f64
            / self.started.elapsed().as_secs_f64().max(1e-9)
    }

    fn time_of(&self, ticks: u64) -> Duration {
        Duration::try_from_secs_f64(ticks as f64 / self.ticks_per_second()).unwrap_or(Duration::MAX)
    }

    fn count(&mut self, counter: &AtomicU64, time: Duration) {
        bump(counter, time.as_nanos() as u64);
        self.lost = self.lost.saturating_add(time);
    }

    /// Returns after how long the present execution should be cut short, if at all.
    pub(super) fn cut_time(&self) -> Option<Duration> {
        let parent_cost =
            Some(self.shm.read(|counters| &counters.parent_cost)).filter(|&cost| self.is_on && cost > 0)?;
        cut_time(
            self.time_of(slow_above(parent_cost)),
            self.restart_time.saturating_add(self.set_up_time()),
            self.timeout,
        )
    }

    /// The time that the target takes to set itself up in its first execution.
    fn set_up_time(&self) -> Duration {
        self.first_execution_time.min(self.least_first_execution_time)
    }

    /// Counts a restart that has ended, and gives the lane its next input if that is due. Call it often.
    pub(super) fn tend(&mut self) {
        let header = self.shm.header();
        let initialised = self.shm.read(|counters| &counters.initialised);
        if let Some(began) = self.restart_began.take_if(|began| (*began..ticks()).contains(&initialised)) {
            self.restart_time = self.time_of(initialised - began);
            if header.executions_at_fork.load(Relaxed) > 0 {
                self.count(&header.restart_nanos, self.restart_time);
            }
        }
        if header.lane_state.load(Acquire) == LANE_EMPTY {
            if self.lane.turn().is_some() {
                let time = self.time_of(header.lane_ticks.load(Relaxed));
                let is_kept = header.lane_is_kept.load(Relaxed) != 0;
                self.lane.record(if is_kept { Outcome::Kept } else { Outcome::Passed }, time);
                self.count(&header.slow_nanos, time);
            }
            self.begin_turn();
        }
    }

    fn begin_turn(&mut self) {
        let (input, parent_cost) = match self.lane.take(self.started.elapsed(), self.timeout) {
            Some(Turn::Full(input)) => (input, 0),
            Some(Turn::Zeroed(input)) => (input, self.last_parent_cost),
            None => return,
        };
        let header = self.shm.header();
        self.shm.lane()[..input.len()].copy_from_slice(input);
        header.lane_len.store(input.len() as u32, Relaxed);
        header.lane_parent_cost.store(parent_cost, Relaxed);
        header.lane_state.store(LANE_READY, Release);
    }

    /// Notes that a fuzz process has ended, in an execution that has taken this `time`.
    pub(super) fn on_end(&mut self, time: Duration) {
        let header = self.shm.header();
        let was_in_lane =
            header.lane_state.compare_exchange(LANE_RUNNING, LANE_EMPTY, Relaxed, Relaxed).is_ok();
        self.has_ended_on_zeros = was_in_lane && matches!(self.lane.turn(), Some(Turn::Zeroed(_)));
        if was_in_lane {
            self.lane.record(Outcome::Ended, time.saturating_add(self.restart_time));
        }
        self.tend();
        let parent_cost = self.shm.read(|counters| &counters.parent_cost);
        if parent_cost > 0 {
            self.last_parent_cost = parent_cost;
        }
        self.shm.counters().parent_cost.store(0, Relaxed);
        self.restart_began = Some(ticks());
        self.least_first_execution_time = self.set_up_time();
        self.first_execution_time = Duration::ZERO;
    }

    /// Takes in an execution that was cut short after `time`.
    pub(super) fn on_cut(&mut self, cut: Failure, time: Duration) {
        let header = self.shm.header();
        bump(&header.cuts, 1);
        self.count(&header.slow_nanos, time);
        self.avoid_inputs_like(&cut, time);
        self.lane.add_cut(cut.input, places_in(&cut.output));
        self.tend();
    }

    /// Takes in an execution that failed after `time`.
    pub(super) fn on_failure(&mut self, failure: &Failure, time: Duration) {
        self.count(&self.shm.header().failure_nanos, time);
        self.avoid_inputs_like(failure, time);
        if self.is_on && matches!(failure.cause, Cause::Timeout | Cause::OutOfMemory) {
            self.lane.add_hang(&failure.input, places_in(&failure.output));
        }
    }

    fn avoid_inputs_like(&mut self, Failure { input, earlier, .. }: &Failure, time: Duration) {
        if !self.is_on || self.has_ended_on_zeros {
            return;
        }
        let header = self.shm.header();
        let rule_count = || header.rule_count.load(Relaxed);
        let passed: Vec<&[u8]> = earlier.iter().collect();
        passed.iter().rev().take(PASSING_PER_FAILURE).for_each(|input| self.learner.add_passing(input));
        let mut rule = header.rules.iter().take(rule_count() as usize).find(|rule| rule.get().matches(input));
        if rule.is_none() {
            self.learner.add_costly(input);
            // The learner may take a part of the time that it could save.
            if self.lost > self.started.elapsed().mul_f64(TOLERATED_SHARE) && self.learning < self.lost / 8 {
                let began = Instant::now();
                if let Some(learned) = self.learner.learn() {
                    rule = Some(&header.rules[self.rules % MAX_RULES]).inspect(|slot| slot.set(learned));
                    self.rules += 1;
                    header.rule_count.store(self.rules.min(MAX_RULES) as u32, Relaxed);
                }
                self.learning += began.elapsed();
            }
        }
        if let Some(rule) = rule {
            let cost = time.saturating_add(self.restart_time).as_secs_f64() * self.ticks_per_second();
            rule.avoided_until.store(
                ticks().saturating_add((cost * f64::from(AVOIDANCE_FACTOR * rule_count())) as u64),
                Relaxed,
            );
        }
    }
}
