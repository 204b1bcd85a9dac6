//! The stage that finds out which of a target's comparisons check a checksum.

use std::collections::{BTreeMap, BTreeSet};

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::inputs::BytesInput;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::bounds::Instrumented;
use super::budget::{Budget, StageBudget};
use super::checksums::{Checksum, Operand, mismatches};
use super::runner::{Setup, StageRunner};
use crate::mutators::find;

/// Most targets have no checksum, so the search gets only this share of the time.
const TIME_SHARE: f64 = 0.005;
/// The number of neighbouring bytes that are changed, one at a time.
const PROBES: usize = 6;
/// A comparison is a suspect if those changes give it this many different computed values.
const MIN_VALUES: usize = 3;
/// The most suspects that are tried for one input, and the most places at which a stored value is sought.
const MAX_SUSPECTS: usize = 4;
const MAX_PLACES: usize = 4;
/// What it costs to look up one logged comparison, in ticks.
const LOOKUP_COST: f64 = 400.0;

/// Finds checksums, as Redqueen does. All stages that run on the same executor then repair them.
///
/// It changes a few bytes of an input. A comparison is a suspect if that makes it fail, with one operand that stays the
/// same and one that changes each time.
#[derive(Debug)]
#[doc(alias("Redqueen", "CRC"))]
pub struct ChecksumStage {
    pub(super) budget: StageBudget,
}

impl ChecksumStage {
    /// Creates a stage that takes its time from `budget`.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("checksums", Share::Fixed(TIME_SHARE)) }
    }

    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        if !self.budget.may_edit() {
            return Ok(());
        }
        let parent = runner.begin(&self.budget)?;
        runner.search_checksums(parent.input)
    }
}

/// One operand of one comparison, which may be a stored checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Suspect {
    site: u32,
    side: usize,
    stored: Operand,
}

impl Suspect {
    fn operands(self, computed: Operand) -> [Operand; 2] {
        if self.side == 0 { [self.stored, computed] } else { [computed, self.stored] }
    }
}

/// An input that made a suspect's comparison fail.
#[derive(Debug, Clone, Copy)]
struct Witness {
    /// The index of the probe.
    probe: usize,
    computed: Operand,
}

/// A changed input that has been run.
#[derive(Debug)]
struct Probe {
    input: Vec<u8>,
    /// The hash of its coverage.
    path: u64,
}

/// Returns another value of the same form.
fn neighbour_of(operand: Operand) -> Operand {
    match operand {
        Operand::Integer(value) => Operand::Integer(value ^ 1),
        Operand::Bytes(mut bytes) => {
            bytes.iter_mut().take(1).for_each(|byte| *byte ^= 1);
            Operand::Bytes(bytes)
        }
    }
}

impl<T: Setup> StageRunner<'_, T> {
    /// Traces `input`, and returns both operands of each failed comparison as suspects, each with the other operand.
    fn suspects_of(&mut self, input: &BytesInput) -> Result<Vec<(Suspect, Operand)>, Error> {
        self.trace(input)?;
        let both_sides = |(site, operands): (u32, [Operand; 2])| {
            [0, 1].map(|side| (Suspect { site, side, stored: operands[side] }, operands[1 - side]))
        };
        let suspects: Vec<_> = mismatches(self.executor.comparisons()).flat_map(both_sides).collect();
        self.total.cost += LOOKUP_COST * suspects.len() as f64;
        Ok(suspects)
    }

    /// Whether `checksum` is one. A wrong value at the stored one's place must show in the comparison, and the computed
    /// value there must lead elsewhere.
    fn confirm(
        &mut self,
        checksum: Checksum,
        suspect: Suspect,
        computed: Operand,
        probe: &Probe,
    ) -> Result<bool, Error> {
        let Some(stored) = checksum.write(suspect.stored) else { return Ok(false) };
        // Two parts of the input that must be equal, such as a name and its use, are no checksum.
        if checksum.write(computed).is_none_or(|computed| find(&probe.input, &computed).is_some()) {
            return Ok(false);
        }
        let wrong = neighbour_of(computed);
        for at in memchr::memmem::find_iter(&probe.input, &*stored).take(MAX_PLACES) {
            let patched = |value| {
                let mut input = probe.input.clone();
                checksum.patch(&mut input, suspect.operands(value), at).map(|()| BytesInput::from(input))
            };
            let (Some(with_wrong), Some(with_computed)) = (patched(wrong), patched(computed)) else { break };
            if wrong != suspect.stored
                && self.has_time()
                && self.suspects_of(&with_wrong)?.contains(&(Suspect { stored: wrong, ..suspect }, computed))
            {
                self.run(&with_computed)?;
                return Ok(generic_hash_std(self.executor.edges()) != probe.path);
            }
        }
        Ok(false)
    }

    fn search_checksums(&mut self, mut input: BytesInput) -> Result<(), Error> {
        let usual: BTreeSet<Suspect> =
            self.suspects_of(&input)?.into_iter().map(|(suspect, _)| suspect).collect();
        let first = self.state.rand_mut().below_or_zero(input.len().saturating_sub(PROBES) + 1);
        let mut probes = Vec::new();
        let mut witnesses: BTreeMap<Suspect, Vec<Witness>> = BTreeMap::new();
        for at in (first..input.len()).take(PROBES) {
            // Different bits are flipped, since a plain sum would otherwise take only two values.
            let bit = 1 << (probes.len() % 3);
            input.as_mut()[at] ^= bit;
            for (suspect, computed) in self.suspects_of(&input)? {
                if !usual.contains(&suspect) {
                    let known = witnesses.entry(suspect).or_default();
                    if known
                        .iter()
                        .all(|witness| witness.probe != probes.len() && witness.computed != computed)
                    {
                        known.push(Witness { probe: probes.len(), computed });
                    }
                }
            }
            let path = generic_hash_std(self.executor.edges());
            probes.push(Probe { input: self.last_input(&input).as_ref().clone(), path });
            input.as_mut()[at] ^= bit;
        }
        for (suspect, known) in
            witnesses.into_iter().filter(|(_, known)| known.len() >= MIN_VALUES).take(MAX_SUSPECTS)
        {
            let Witness { probe, computed } = known[0];
            for checksum in Checksum::in_each_form(suspect.site, suspect.side) {
                let holds_all = known.iter().all(|witness| checksum.write(witness.computed).is_some());
                if holds_all && self.confirm(checksum, suspect, computed, &probes[probe])? {
                    self.executor.records().checksums.add(checksum);
                    break;
                }
            }
        }
        Ok(())
    }
}
