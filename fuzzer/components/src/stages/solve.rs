//! Goes through an input's comparisons and tries to satisfy each, once for the whole campaign.

use std::collections::HashSet;
use std::ops::Range;

use libafl::Error;
use libafl::inputs::BytesInput;
use libafl::stages::Stage;
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::budget::{Budget, Job};
use super::trials::{Parent, Trials};
use super::{Exchange, Instrumented, StageFuzzer, StageState};
use crate::comparisons::ComparisonLog;
use crate::mutators::replacement::{self, Pattern, Replacement};

/// The most executions spent on colouring one input, and on its patches.
const MAX_COLOURINGS: usize = 48;
const MAX_PATCHES: usize = 256;
/// The most places tried for one replacement.
const MAX_PLACES: usize = 8;
/// Bytes searched for one input, over all its comparisons.
const MAX_SEARCHED: usize = 16 << 20;
/// The size of the table that counts how often each goal has been tried.
const GOALS: usize = 1 << 16;

/// An edit that may satisfy a comparison.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Patch {
    Replace(Range<usize>, Pattern),
    /// The input's length was one side.
    Resize(usize),
}

/// A value that some site wanted, and the replacements that may bring it about.
struct Goal {
    key: usize,
    aim: Aim,
}

enum Aim {
    Integer { old: u64, new: u64, width: u8 },
    Bytes(Replacement),
}

/// Input-to-state replacement. It first *colours* the input, that is, randomises all bytes that do not
/// change its path, so that an operand can be told from its look-alikes.
#[derive(Debug)]
pub struct SolveStage {
    budget: Budget,
    attempts: Vec<u8>,
}

impl SolveStage {
    /// A stage that solves as `budget` allows.
    pub fn new(budget: Budget) -> Self {
        Self { budget, attempts: vec![0; GOALS] }
    }

    /// The patches to try on `coloured`, those for the least tried goals first.
    fn plan(&mut self, coloured: &[u8], log: &ComparisonLog, max_len: usize) -> Vec<Patch> {
        let mut goals = goals(log);
        goals.sort_by_key(|goal| self.attempts[goal.key]);
        let (mut patches, mut planned) = (Vec::new(), HashSet::new());
        for goal in goals.iter().take(MAX_SEARCHED / coloured.len().max(1)) {
            let before = patches.len();
            goal.aim.patches(coloured, max_len, |patch| {
                if planned.insert(patch.clone()) {
                    patches.push(patch);
                }
            });
            if patches.len() > before {
                self.attempts[goal.key] = self.attempts[goal.key].saturating_add(1);
            }
            if patches.len() >= MAX_PATCHES {
                break;
            }
        }
        patches
    }
}

fn goals(log: &ComparisonLog) -> Vec<Goal> {
    let mut goals = Vec::new();
    for comparison in log.bytes() {
        for replacement in (0..2).flat_map(|side| replacement::of_bytes(comparison, side)) {
            let key = generic_hash_std(&(comparison.site, &*replacement.new)) as usize % GOALS;
            goals.push(Goal { key, aim: Aim::Bytes(replacement) });
        }
    }
    for comparison in log.integers() {
        // Values that are not constant differ each time, and would always seem untried.
        let constant = (comparison.constant != 0).then_some(comparison.wanted);
        let key = generic_hash_std(&(comparison.site, constant)) as usize % GOALS;
        let aims = replacement::directions(comparison).map(|(old, new)| Aim::Integer {
            old,
            new,
            width: comparison.width,
        });
        goals.extend(aims.map(|aim| Goal { key, aim }));
    }
    goals
}

impl Aim {
    fn patches(&self, input: &[u8], max_len: usize, mut add: impl FnMut(Patch)) {
        match *self {
            Self::Bytes(replacement) => _ = replace_everywhere(input, replacement, &mut add),
            Self::Integer { old, new, width } => {
                let neighbours = [new, new.wrapping_add(1), new.wrapping_sub(1)];
                if old == input.len() as u64 && width >= 4 {
                    let lens = neighbours.into_iter().filter(|&len| len <= max_len as u64);
                    lens.for_each(|len| add(Patch::Resize(len as usize)));
                }
                // The neighbours are for `<` and `>`. Single bytes are cheap enough to leave to chance.
                for new in neighbours.into_iter().take(if old.max(new) > 0xff { 3 } else { 1 }) {
                    let mut found = 0;
                    for replacement in replacement::of_integers(old, new, width) {
                        if found < MAX_PLACES {
                            found += replace_everywhere(input, replacement, &mut add);
                        }
                    }
                }
            }
        }
    }
}

fn replace_everywhere(
    input: &[u8],
    Replacement { old, new }: Replacement,
    add: &mut impl FnMut(Patch),
) -> usize {
    if old.is_empty() {
        add(Patch::Replace(input.len()..input.len(), new));
        return 1;
    }
    let places = memchr::memmem::find_iter(input, &*old).take(MAX_PLACES);
    places.map(|at| add(Patch::Replace(at..at + old.len(), new))).count()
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

fn colour<E: Instrumented, EM: Exchange<S, Z>, S: StageState, Z: StageFuzzer<E, EM, S>>(
    trials: &mut Trials<E, EM, S, Z>,
    input: &BytesInput,
) -> Result<BytesInput, Error> {
    trials.run(input)?;
    let path = generic_hash_std(trials.executor.edges());
    let mut coloured = input.clone();
    let mut ranges = std::collections::VecDeque::from_iter(std::iter::once(0..input.len()));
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

impl<E: Instrumented, EM: Exchange<S, Z>, S: StageState, Z: StageFuzzer<E, EM, S>> Stage<E, EM, S, Z>
    for SolveStage
{
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        manager: &mut EM,
    ) -> Result<(), Error> {
        if !self.budget.claim(Job::Solve, Parent::serial(state)) {
            return Ok(());
        }
        let (parent, max_len) = (Parent::of(state)?, state.max_size());
        let mut trials = Trials::new(fuzzer, executor, state, manager);
        let coloured = colour(&mut trials, &parent.input)?;
        trials.trace(&coloured)?;
        let mut child = BytesInput::default();
        for patch in self.plan(coloured.as_ref(), trials.executor.comparisons(), max_len) {
            // The plain input has likelier values in the fields that are read next. The coloured one
            // is right when the other side of the comparison came from the input too.
            let base = if trials.state.rand_mut().below_or_zero(4) == 0 { &coloured } else { &parent.input };
            child.as_mut().clone_from(base.as_ref());
            match patch {
                Patch::Replace(range, new) => _ = child.as_mut().splice(range, new.iter().copied()),
                Patch::Resize(len) => child.as_mut().resize(len, 0),
            }
            child.as_mut().truncate(max_len);
            trials.run(&child)?;
        }
        self.budget.spend(Job::Solve, trials.total);
        Ok(())
    }
}
