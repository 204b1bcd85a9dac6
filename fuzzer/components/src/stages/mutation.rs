//! The havoc stage, which runs random mutations of the picked input.
//!
//! The picked input is the *parent*, and each mutated copy of it is a *child*.

use kraken_policy::bandit::{Share, is_within_share};
use libafl::corpus::Corpus;
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, HasMaxSize, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::rands::Rand;

use super::bounds::Instrumented;
use super::budget::{Budget, StageBudget};
use super::runner::{Setup, StageRunner};
use crate::arm_stats::SharedArmStats;
use crate::launcher::Learned;
use crate::mutators::{CustomMutator, Havoc, Tokens, pick_donor};

/// A round lasts as long as this many typical executions, so a slow input gets fewer children. Short rounds
/// let the scheduler follow new edges sooner.
pub(super) const ROUND_EXECUTIONS: f64 = 48.0;
/// The least length of a round, in ticks. Without it, picking inputs would take much of a very fast target's
/// time.
pub(super) const MIN_ROUND_COST: f64 = 3e6;
/// The number of children that splice from the same other input, the donor.
const CHILDREN_PER_DONOR: usize = 4;
/// An execution with CmpLog costs as much as several plain ones, so only one round in this many has one. The
/// rounds between reuse its comparisons.
const ROUNDS_PER_TRACE: u64 = 4;
/// The number of rounds between two updates of the mutator's probabilities and tokens.
const ROUNDS_PER_REBALANCE: u64 = 16;
/// The number of rounds between two measurements of stability. The first is in a fuzz process's second round.
const ROUNDS_PER_MEASUREMENT: u64 = 64;
/// A round without repairs of checksums is charged this many times its cost, since such rounds seldom pay.
const UNREPAIRED_COST_FACTOR: f64 = 4.0;
/// The share of the time that is split evenly between rounds with and without repairs.
const REPAIR_EXPLORATION: f64 = 0.3;

/// The havoc stage: it runs copies of the picked input with stacks of random mutations.
///
/// The mutations work on bytes, blocks, tokens and text. Like MOpt, the stage learns which mutations find new
/// coverage in the target, and how many to stack.
#[derive(Debug)]
#[doc(alias("havoc", "StdMutationalStage", "MOpt", "splice"))]
pub struct MutationStage {
    havoc: Havoc,
    custom: Option<Box<dyn CustomMutator>>,
    pub(super) budget: StageBudget,
    /// A moving geometric mean of the parents' costs.
    typical_cost: Option<f64>,
    rounds: u64,
    /// The statistics of the rounds without repairs of checksums, and of those with them.
    repair_stats: SharedArmStats,
    child: BytesInput,
    donor: Vec<u8>,
}

impl MutationStage {
    /// Creates a stage that uses `tokens` as its dictionary, and reports its time and its new coverage to
    /// `budget`.
    pub fn new(tokens: Tokens, budget: Budget) -> Result<Self, Error> {
        Ok(Self {
            havoc: Havoc::new(tokens)?,
            custom: None,
            budget: budget.register("mutate", Share::Earned),
            typical_cost: None,
            rounds: 0,
            repair_stats: SharedArmStats::new(2)?,
            child: BytesInput::default(),
            donor: Vec::new(),
        })
    }

    /// Makes the stage part of a campaign. The statistics of the mutations are kept in `learned`,
    /// and a `custom` mutator takes the place of havoc.
    #[doc(hidden)]
    pub fn in_campaign(mut self, learned: &Learned, custom: Option<Box<dyn CustomMutator>>) -> Self {
        self.havoc.keep_statistics_in(learned.mutations());
        Self { custom, ..self }
    }

    /// Whether this round should repair checksums. That makes a child cost several executions, and may bring nothing.
    fn should_repair(&self) -> bool {
        let mut arms: Vec<_> =
            self.repair_stats.faded(2).into_iter().map(|stats| (Share::Earned, stats)).collect();
        arms[0].1.cost *= UNREPAIRED_COST_FACTOR;
        is_within_share(&arms, 1, REPAIR_EXPLORATION)
    }

    /// Updates the typical cost of an execution, and returns how much this round may cost.
    fn round_cost(&mut self, parent_cost: u64) -> f64 {
        let cost = parent_cost.max(1) as f64;
        let typical = self.typical_cost.map_or(cost, |typical| typical * (cost / typical).powf(0.02));
        self.typical_cost = Some(typical);
        (ROUND_EXECUTIONS * typical).max(MIN_ROUND_COST)
    }

    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        let mut parent = runner.parent()?;
        // A custom mutator hands havoc other bytes than the parent's.
        if self.custom.is_some() {
            parent.fields.0.clear();
        }
        let max_len = runner.state.max_size();
        let round_cost = self.round_cost(parent.coverage.cost);
        self.havoc.reseed(runner.state.rand_mut().next());
        let has_checksums = runner.repairs;
        runner.repairs = has_checksums && self.should_repair();
        if self.rounds.is_multiple_of(ROUNDS_PER_TRACE) {
            runner.trace(&parent.input)?;
        }
        if self.rounds.is_multiple_of(ROUNDS_PER_REBALANCE) {
            self.havoc.rebalance();
            self.havoc.tokens.learn(runner.executor.comparisons());
        }
        if self.rounds % ROUNDS_PER_MEASUREMENT == 1 {
            runner.measure_stability(&parent.input)?;
        }
        self.rounds += 1;

        runner.kept = None;
        let end = runner.total.cost + round_cost;
        while runner.total.cost < end {
            pick_donor(runner.state, &mut self.donor)?;
            self.donor.truncate(runner.file_of(&self.donor).len());
            for nth in 0..CHILDREN_PER_DONOR {
                // One child for each donor is left with wrong sizes, since those show bugs too.
                self.havoc.fields.0.clear();
                self.havoc.fields.0.extend_from_slice(if nth > 0 { &parent.fields.0 } else { &[] });
                self.child.as_mut().clone_from(parent.input.as_ref());
                let log = runner.executor.comparisons();
                let mut builtin =
                    |bytes: &mut Vec<u8>, most| _ = self.havoc.mutate(bytes, most, &self.donor, log);
                match &mut self.custom {
                    None => builtin(self.child.as_mut(), max_len),
                    Some(custom) => {
                        let seed = runner.state.rand_mut().next();
                        custom.mutate(self.child.as_mut(), &self.donor, max_len, seed, &mut builtin);
                    }
                }
                self.havoc.learn(runner.run(&self.child)?);
                if let Some(id) = runner.kept.take().filter(|_| !self.havoc.fields.0.is_empty()) {
                    runner.state.corpus().get(id)?.borrow_mut().add_metadata(self.havoc.fields.clone());
                }
                if runner.total.cost >= end {
                    break;
                }
            }
        }
        if has_checksums {
            self.repair_stats.add(runner.repairs.into(), runner.total);
        }
        Ok(())
    }
}
