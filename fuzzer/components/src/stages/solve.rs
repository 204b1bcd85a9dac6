//! Goes through an input's comparisons and tries to satisfy each, once for the whole campaign.

use super::claims::Claim;
use kraken_policy::bandit::Share;
use std::collections::VecDeque;

use libafl::Error;
use libafl::inputs::BytesInput;
use libafl::stages::Stage;
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::bounds::{Exchange, Instrumented, StageState};
use super::budget::{Budget, Budgeted, StageBudget};
use super::patches::PatchPlanner;
use super::trials::{Parent, StageFuzzer, Trials};

/// The most executions spent on colouring one input.
const MAX_COLOURINGS: usize = 48;

/// Input-to-state replacement. It first *colours* the input, that is, randomises all bytes that do not
/// change its path, so that an operand can be told from its look-alikes.
#[derive(Debug)]
pub struct SolveStage {
    budget: StageBudget,
    planner: PatchPlanner,
}

impl SolveStage {
    /// A stage that solves as `budget` allows.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("solve", Share::Earned), planner: PatchPlanner::new() }
    }
}

#[doc(hidden)]
impl Budgeted for SolveStage {
    fn index_in_budget(&self) -> usize {
        self.budget.index
    }
}

/// Another byte of the same class, since text is often checked by class.
fn recolour(byte: u8, rand: &mut impl Rand) -> u8 {
    let (first, count) = match byte {
        b'0'..=b'9' => (b'0', 10),
        b'a'..=b'z' => (b'a', 26),
        b'A'..=b'Z' => (b'A', 26),
        _ => return byte ^ (1 + rand.below_or_zero(255) as u8),
    };
    first + (byte - first + 1 + rand.below_or_zero(usize::from(count) - 1) as u8) % count
}

fn colour<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>>(
    trials: &mut Trials<E, EM, S, Z>,
    input: &BytesInput,
) -> Result<BytesInput, Error> {
    trials.run(input)?;
    let path = generic_hash_std(trials.executor.edges());
    let mut coloured = input.clone();
    let mut ranges = VecDeque::from_iter(std::iter::once(0..input.len()));
    for _ in 0..MAX_COLOURINGS {
        let Some(range) = ranges.pop_front() else { break };
        for byte in &mut coloured.as_mut()[range.clone()] {
            *byte = recolour(*byte, trials.state.rand_mut());
        }
        trials.run(&coloured)?;
        if generic_hash_std(trials.executor.edges()) != path {
            coloured.as_mut()[range.clone()].copy_from_slice(&input.as_ref()[range.clone()]);
            if range.len() > 1 {
                let middle = range.start.midpoint(range.end);
                ranges.extend([middle..range.end, range.start..middle]);
            }
        }
    }
    Ok(coloured)
}

impl<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>> Stage<E, EM, S, Z>
    for SolveStage
{
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        manager: &mut EM,
    ) -> Result<(), Error> {
        if !self.budget.claim(Claim::Solve, state) {
            return Ok(());
        }
        let (parent, max_len) = (Parent::of(state)?, state.max_size());
        let mut trials = Trials::new(fuzzer, executor, state, manager);
        let coloured = colour(&mut trials, &parent.input)?;
        trials.trace(&coloured)?;
        let mut child = BytesInput::default();
        for patch in self.planner.plan(coloured.as_ref(), trials.executor.comparisons(), max_len) {
            // The plain input has likelier values in the fields that are read next. The coloured one
            // is right when the other side of the comparison came from the input too.
            let base = if trials.state.rand_mut().below_or_zero(4) == 0 { &coloured } else { &parent.input };
            child.as_mut().clone_from(base.as_ref());
            patch.apply(child.as_mut());
            child.as_mut().truncate(max_len);
            trials.run(&child)?;
        }
        self.budget.spend(trials.total);
        Ok(())
    }
}
