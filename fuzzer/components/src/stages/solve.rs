//! The Redqueen stage, which tries to satisfy each comparison in an input's CmpLog table. It runs once for
//! each input, and a few more times if a crash or a hang has kept it from finishing.

use std::collections::VecDeque;

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::inputs::BytesInput;
use libafl::state::{HasMaxSize, HasRand};
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::bounds::Instrumented;
use super::budget::{Budget, StageBudget};
use super::claims::Claim;
use super::patches::PatchSelector;
use super::runner::{Setup, StageRunner};

pub(super) const NAME: &str = "solve";
/// The most executions spent on the colorization of one input.
const MAX_COLORIZATION_RUNS: usize = 48;

/// Redqueen's input-to-state replacement, which AFL++ calls CmpLog.
///
/// The stage logs the comparisons that an input makes. Where it finds one operand in the input, it writes the
/// other. Before that it *colorizes* the input: it randomises all bytes that do not affect the coverage, so
/// that an operand's bytes are unlikely to occur elsewhere by chance.
#[derive(Debug)]
#[doc(alias("Redqueen", "CmpLog", "input-to-state", "I2S", "colorization"))]
pub struct SolveStage {
    pub(super) budget: StageBudget,
    selector: PatchSelector,
}

impl SolveStage {
    /// Creates a stage that takes its time from `budget`.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register(NAME, Share::Earned), selector: PatchSelector::new() }
    }
}

/// Returns a different byte. A digit or a letter keeps its class, since parsers of text often check the
/// class.
fn colorize_byte(byte: u8, rand: &mut impl Rand) -> u8 {
    let (first, count) = match byte {
        b'0'..=b'9' => (b'0', 10),
        b'a'..=b'z' => (b'a', 26),
        b'A'..=b'Z' => (b'A', 26),
        _ => return byte ^ (1 + rand.below_or_zero(255) as u8),
    };
    first + (byte - first + 1 + rand.below_or_zero(usize::from(count) - 1) as u8) % count
}

/// Returns a copy of `input` with the same coverage, in which as many bytes as possible are random.
fn colorize(runner: &mut StageRunner<impl Setup>, input: &BytesInput) -> Result<BytesInput, Error> {
    runner.run(input)?;
    let path = generic_hash_std(runner.executor.edges());
    let mut colorized = input.clone();
    let mut ranges = VecDeque::from_iter(std::iter::once(0..input.len()));
    for _ in 0..MAX_COLORIZATION_RUNS {
        // Half of the time is left for the patches.
        let Some(range) = ranges.pop_front().filter(|_| 2.0 * runner.total.cost < runner.slice) else {
            break;
        };
        for byte in &mut colorized.as_mut()[range.clone()] {
            *byte = colorize_byte(*byte, runner.state.rand_mut());
        }
        runner.run(&colorized)?;
        if generic_hash_std(runner.executor.edges()) != path {
            colorized.as_mut()[range.clone()].copy_from_slice(&input.as_ref()[range.clone()]);
            if range.len() > 1 {
                let middle = range.start.midpoint(range.end);
                ranges.extend([middle..range.end, range.start..middle]);
            }
        }
    }
    Ok(colorized)
}

impl SolveStage {
    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        if !self.budget.claim(Claim::Solve, runner.state) {
            return Ok(());
        }
        let parent = runner.begin(&self.budget)?;
        let max_len = runner.state.max_size();
        // Random bytes may be what has ended the process, or else a patch, which must not come first again.
        let has_failed = self.budget.has_failed_to_solve(runner.state);
        let colorized = if has_failed { parent.input.clone() } else { colorize(runner, &parent.input)? };
        runner.trace(&colorized)?;
        let mut child = BytesInput::default();
        let mut patches = self.selector.select(colorized.as_ref(), runner.executor.comparisons(), max_len);
        if has_failed {
            patches.sort_by_cached_key(|_| runner.state.rand_mut().next());
        }
        for patch in patches {
            if !runner.has_time() {
                break;
            }
            // Most patches are applied to the original input, which has more plausible values in the fields
            // that are read next. The colorized input is needed when both operands came from the input.
            let base = if runner.state.rand_mut().below_or_zero(4) == 0 { &colorized } else { &parent.input };
            child.as_mut().clone_from(base.as_ref());
            patch.apply(child.as_mut());
            child.as_mut().truncate(max_len);
            runner.run(&child)?;
        }
        Ok(())
    }
}
