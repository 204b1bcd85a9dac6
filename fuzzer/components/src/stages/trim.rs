//! The trimming stage, which cuts away the bytes that an input does not need. It runs once for each input.

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::inputs::BytesInput;
use libafl_bolts::HasLen;

use super::budget::{Budget, StageBudget};
use super::claims::Claim;
use super::runner::{Parent, Setup, StageRunner};

/// Trimming finds no coverage itself, and only makes later executions faster. So it gets this fixed share of
/// the time.
const TIME_SHARE: f64 = 0.15;
/// The most executions spent on one input. It is better to trim many inputs roughly than a few exactly.
const MAX_EXECUTIONS: f64 = 32.0;
/// Inputs are not trimmed below this length, since they would be neither faster nor easier to mutate.
const MIN_LEN: usize = 8;

/// A trimming stage, like AFL's: it replaces an input by a shorter one.
///
/// The shorter input must have the features for which the original was kept. Its other coverage may differ.
#[derive(Debug)]
#[doc(alias("trimming", "tmin", "StdTMinMutationalStage"))]
pub struct TrimStage {
    pub(super) budget: StageBudget,
}

impl TrimStage {
    /// Creates a stage that takes its time from `budget`.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("trim", Share::Fixed(TIME_SHARE)) }
    }

    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        if !self.budget.claim(Claim::Trim, runner.state) || Parent::of(runner.state)?.coverage.is_pinned {
            return Ok(());
        }
        let parent = runner.begin(&self.budget)?;
        let mut best = parent.input.clone();
        let mut fields = parent.fields.clone();
        let mut candidate = BytesInput::default();
        let mut width = best.len() / 2;
        while width > 0 && runner.total.pulls < MAX_EXECUTIONS && runner.has_time() {
            // Cuts start from the end, where they are least likely to shift a field that matters.
            let mut end = best.len();
            while end >= width
                && best.len() >= MIN_LEN + width
                && runner.total.pulls < MAX_EXECUTIONS
                && runner.has_time()
            {
                candidate.as_mut().clone_from(best.as_ref());
                let mut candidate_fields = fields.clone();
                candidate_fields.resize(candidate.as_mut(), end - width..end, 0);
                if runner.run(&candidate)?.reward == 0.0 && runner.matched(&parent) {
                    std::mem::swap(&mut best, &mut candidate);
                    fields = candidate_fields;
                }
                end -= width;
            }
            width /= 2;
        }
        if best.len() < parent.input.len() {
            runner.replace(&parent, best, fields)?;
        }
        Ok(())
    }
}
