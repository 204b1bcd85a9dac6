//! Steers a computed value towards the constant that it is compared with.

use super::claims::Claim;
use kraken_policy::bandit::Share;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};

use libafl::Error;
use libafl::inputs::BytesInput;
use libafl::stages::Stage;
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::bounds::{Exchange, Instrumented, StageState};
use super::budget::{Budget, Budgeted, StageBudget};
use super::descent::{Descent, Lever, Point};
use super::trials::{Parent, StageFuzzer, Trials};
use crate::comparisons::{ComparisonLog, IntegerComparison};
use crate::mutators::replacement::signed;

/// The most bytes probed in one input.
const MAX_PROBES: usize = 128;
/// The most comparisons watched while probing, and the most then climbed towards.
const MAX_WATCHED: usize = 64;
const MAX_CLIMBS: usize = 4;
/// The most executions for one climb.
const MAX_STEPS: f64 = 300.0;
/// The size of the table that counts how often each goal has been tried.
const GOALS: usize = 1 << 16;

/// A value profile, used for a local search instead of as coverage, so that near misses do not swell the
/// corpus. It is for operands that are not in the input as they are: sums, packed bits, parsed digits.
#[derive(Debug)]
pub struct ClimbStage {
    budget: StageBudget,
    attempts: Vec<u8>,
}

/// A comparison with a constant, and the bytes that move its other side.
#[derive(Debug)]
struct Goal {
    /// As the parent made it.
    miss: IntegerComparison,
    levers: Vec<Lever>,
}

fn key_of(miss: &IntegerComparison) -> usize {
    generic_hash_std(&(miss.site, miss.wanted)) as usize % GOALS
}

impl Goal {
    fn number(&self, operand: u64) -> i64 {
        signed(operand, usize::from(self.miss.width).clamp(1, 8))
    }

    /// The nearest miss in `log`. There is none if the comparison was not made, or came out equal.
    fn value_in(&self, log: &ComparisonLog) -> Option<i64> {
        let IntegerComparison { site, wanted, .. } = self.miss;
        let misses = log.integers().iter().filter(|miss| (miss.site, miss.wanted) == (site, wanted));
        misses.map(|miss| self.number(miss.actual)).min_by_key(|value| value.abs_diff(self.number(wanted)))
    }
}

impl ClimbStage {
    /// A stage that climbs as `budget` allows.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("climb", Share::Earned), attempts: vec![0; GOALS] }
    }

    /// The least tried goals in `log`, the latest first among equals, each with its value.
    fn goals(&self, log: &ComparisonLog) -> Vec<(Goal, i64)> {
        let mut misses: Vec<_> =
            log.integers().iter().rev().filter(|miss| miss.constant != 0 && miss.width > 1).collect();
        misses.sort_by_cached_key(|miss| self.attempts[key_of(miss)]);
        let mut keys = HashSet::new();
        let goals = misses.into_iter().filter(|miss| keys.insert(key_of(miss))).take(MAX_WATCHED);
        let goals = goals.map(|&miss| Goal { miss, levers: Vec::new() });
        goals.filter_map(|goal| goal.value_in(log).map(|value| (goal, value))).collect()
    }
}

#[doc(hidden)]
impl Budgeted for ClimbStage {
    fn index_in_budget(&self) -> usize {
        self.budget.index
    }
}

/// Changes each of some bytes by 1, and notes which goals that moves.
fn probe<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>>(
    trials: &mut Trials<E, EM, S, Z>,
    input: &mut BytesInput,
    goals: &mut [(Goal, i64)],
) -> Result<(), Error> {
    // A window, which is as likely to hold the first byte or the last as any other.
    let end = 1 + trials.state.rand_mut().below_or_zero(input.len() + MAX_PROBES);
    let first = end.saturating_sub(MAX_PROBES).min(input.len().saturating_sub(MAX_PROBES));
    for at in (first..input.len()).take(MAX_PROBES) {
        // The lowest bit, since that turns a digit into a digit.
        let rise = if input.as_ref()[at].is_multiple_of(2) { 1 } else { -1 };
        input.as_mut()[at] ^= 1;
        trials.trace(input)?;
        input.as_mut()[at] ^= 1;
        // Reading the log for each goal can cost more than the execution did.
        trials.total.cost += (2 * goals.len() * trials.executor.comparisons().integers().len()) as f64;
        for (goal, before) in &mut *goals {
            let gain =
                goal.value_in(trials.executor.comparisons()).map_or(0, |value| value.wrapping_sub(*before));
            goal.levers.extend((gain != 0).then(|| (at, gain.wrapping_mul(rise))));
        }
    }
    Ok(())
}

fn climb<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>>(
    trials: &mut Trials<E, EM, S, Z>,
    start: Point,
    mut goal: Goal,
) -> Result<(), Error> {
    goal.levers.sort_by_key(|&(_, slope)| Reverse(slope.unsigned_abs()));
    let end = trials.total.pulls + MAX_STEPS;
    let run = |input: &[u8]| match trials.trace(&input.into()) {
        Ok(_) if trials.total.pulls < end => Continue(goal.value_in(trials.executor.comparisons())),
        last => Break(last.map(drop)),
    };
    let mut descent = Descent { wanted: goal.number(goal.miss.wanted), levers: &goal.levers, run };
    descent.search(start).break_value().unwrap_or(Ok(()))
}

impl<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>> Stage<E, EM, S, Z>
    for ClimbStage
{
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        manager: &mut EM,
    ) -> Result<(), Error> {
        if !self.budget.claim(Claim::Climb, state) {
            return Ok(());
        }
        let mut input = Parent::of(state)?.input;
        let mut trials = Trials::new(fuzzer, executor, state, manager);
        trials.trace(&input)?;
        let mut goals = self.goals(trials.executor.comparisons());
        probe(&mut trials, &mut input, &mut goals)?;
        let mut climbs = 0;
        for (goal, value) in goals {
            // One with a single lever is soon hit by chance.
            let is_worthwhile = goal.levers.len() > 1;
            if is_worthwhile && climbs == MAX_CLIMBS {
                continue;
            }
            let attempts = &mut self.attempts[key_of(&goal.miss)];
            *attempts = attempts.saturating_add(1);
            if is_worthwhile {
                climbs += 1;
                climb(&mut trials, Point { input: input.clone().into(), value }, goal)?;
            }
        }
        self.budget.spend(trials.total);
        Ok(())
    }
}
