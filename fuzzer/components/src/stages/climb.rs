//! An Angora-like search, which steers a computed value towards the constant that it is compared with.
//!
//! The stage first *probes* the input: it changes one byte at a time, and reads from the CmpLog table which
//! operands change. It then *climbs*: it runs a [`Descent`] over those bytes for a few of the comparisons.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::inputs::BytesInput;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::bounds::Instrumented;
use super::budget::{Budget, StageBudget};
use super::claims::Claim;
use super::descent::{ByteSlope, Descent, Point};
use super::runner::{Setup, StageRunner};
use crate::comparisons::{ComparisonLog, IntegerComparison};
use crate::mutators::encoding::signed;

/// The most bytes probed in one input.
const MAX_PROBES: usize = 128;
/// The most comparisons that are watched while probing.
const MAX_WATCHED: usize = 64;
/// The most comparisons that are climbed for one input.
const MAX_CLIMBS: usize = 4;
/// The most executions for one climb.
const MAX_STEPS: f64 = 300.0;
/// The size of the hash table that counts how often each comparison has been tried.
const ATTEMPT_SLOTS: usize = 1 << 16;

/// An Angora-like local search that solves comparisons with constants.
///
/// It handles operands that are computed from the input, such as sums, packed bits and parsed digits, which
/// [`SolveStage`](super::SolveStage) cannot find in the input. It uses the distance between the operands, as
/// libFuzzer's value profile does. The distance guides the search and is not coverage, so near misses do not
/// swell the corpus.
#[derive(Debug)]
#[doc(alias("Angora", "gradient descent", "value profile", "hill climbing"))]
pub struct ClimbStage {
    pub(super) budget: StageBudget,
    /// How often each comparison has been tried, by [`key_of`].
    attempts: Vec<u8>,
}

/// A comparison with a constant, and the input bytes that affect its other operand.
#[derive(Debug)]
struct WatchedComparison {
    /// The comparison as the unchanged input made it.
    logged: IntegerComparison,
    slopes: Vec<ByteSlope>,
}

/// Hashes a comparison's site and constant to an index in the table of attempts.
fn key_of(logged: &IntegerComparison) -> usize {
    generic_hash_std(&(logged.site, logged.wanted)) as usize % ATTEMPT_SLOTS
}

impl WatchedComparison {
    /// Reads `operand` as a signed number of the comparison's width.
    fn number(&self, operand: u64) -> i64 {
        signed(operand, usize::from(self.logged.width).clamp(1, 8))
    }

    /// Returns the operand in `log` that came nearest to the constant. There is none if the comparison was
    /// not made, or if it came out equal.
    fn value_in(&self, log: &ComparisonLog) -> Option<i64> {
        let IntegerComparison { site, wanted, .. } = self.logged;
        let candidates =
            log.integers().iter().filter(|logged| (logged.site, logged.wanted) == (site, wanted));
        candidates
            .map(|logged| self.number(logged.actual))
            .min_by_key(|value| value.abs_diff(self.number(wanted)))
    }
}

impl ClimbStage {
    /// Creates a stage that takes its time from `budget`.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("climb", Share::Earned), attempts: vec![0; ATTEMPT_SLOTS] }
    }

    /// Returns the least tried comparisons in `log`, each with the value of its variable operand. Among
    /// equally tried ones, the latest comes first.
    fn least_tried(&self, log: &ComparisonLog) -> Vec<(WatchedComparison, i64)> {
        let mut candidates: Vec<_> =
            log.integers().iter().rev().filter(|logged| logged.constant != 0 && logged.width > 1).collect();
        candidates.sort_by_cached_key(|logged| self.attempts[key_of(logged)]);
        let mut keys = HashSet::new();
        let comparisons =
            candidates.into_iter().filter(|logged| keys.insert(key_of(logged))).take(MAX_WATCHED);
        let comparisons = comparisons.map(|&logged| WatchedComparison { logged, slopes: Vec::new() });
        comparisons.filter_map(|watched| watched.value_in(log).map(|value| (watched, value))).collect()
    }
}

/// Changes up to [`MAX_PROBES`] bytes by 1, one at a time, and records the effect on each comparison.
fn probe(
    runner: &mut StageRunner<impl Setup>,
    input: &mut BytesInput,
    comparisons: &mut [(WatchedComparison, i64)],
) -> Result<(), Error> {
    // The probed bytes are one run, placed so that it is about as likely to hold the first or the last byte
    // as any other.
    let end = 1 + runner.state.rand_mut().below_or_zero(input.len() + MAX_PROBES);
    let first = end.saturating_sub(MAX_PROBES).min(input.len().saturating_sub(MAX_PROBES));
    for at in (first..input.len()).take(MAX_PROBES) {
        // Half of the time is left for climbing.
        if 2.0 * runner.total.cost >= runner.slice {
            break;
        }
        // Flipping the lowest bit turns a digit into another digit.
        let rise = if input.as_ref()[at].is_multiple_of(2) { 1 } else { -1 };
        input.as_mut()[at] ^= 1;
        runner.trace(input)?;
        input.as_mut()[at] ^= 1;
        // Searching the log for each comparison can cost more than the execution did, so it is charged too.
        runner.total.cost += (2 * comparisons.len() * runner.executor.comparisons().integers().len()) as f64;
        for (watched, before) in &mut *comparisons {
            let gain = watched
                .value_in(runner.executor.comparisons())
                .map_or(0, |value| value.wrapping_sub(*before));
            watched.slopes.extend((gain != 0).then(|| ByteSlope { at, slope: gain.wrapping_mul(rise) }));
        }
    }
    Ok(())
}

/// Tries to satisfy one comparison, in at most [`MAX_STEPS`] executions.
fn climb(
    runner: &mut StageRunner<impl Setup>,
    start: Point,
    mut watched: WatchedComparison,
) -> Result<(), Error> {
    watched.slopes.sort_by_key(|byte_slope| Reverse(byte_slope.slope.unsigned_abs()));
    let end = runner.total.pulls + MAX_STEPS;
    let run = |input: &[u8]| match runner.trace(&input.into()) {
        Ok(_) if runner.total.pulls < end && runner.has_time() => {
            Continue(watched.value_in(runner.executor.comparisons()))
        }
        last => Break(last.map(drop)),
    };
    let mut descent = Descent { wanted: watched.number(watched.logged.wanted), slopes: &watched.slopes, run };
    descent.search(start).break_value().unwrap_or(Ok(()))
}

impl ClimbStage {
    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        if !self.budget.claim(Claim::Climb, runner.state) {
            return Ok(());
        }
        let mut input = runner.begin(&self.budget)?.input;
        runner.trace(&input)?;
        let mut comparisons = self.least_tried(runner.executor.comparisons());
        probe(runner, &mut input, &mut comparisons)?;
        let mut climbs = 0;
        for (watched, value) in comparisons {
            // Random mutations soon satisfy a comparison that depends on a single byte.
            let is_worthwhile = watched.slopes.len() > 1;
            if is_worthwhile && (climbs == MAX_CLIMBS || !runner.has_time()) {
                continue;
            }
            let attempts = &mut self.attempts[key_of(&watched.logged)];
            *attempts = attempts.saturating_add(1);
            if is_worthwhile {
                climbs += 1;
                climb(runner, Point { input: input.clone().into(), value }, watched)?;
            }
        }
        Ok(())
    }
}
