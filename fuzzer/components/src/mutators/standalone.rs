//! Havoc as a LibAFL `Mutator`, for the stages of other fuzzers.

use kraken_os::clock::ticks;
use kraken_policy::bandit::ArmStats;
use libafl::Error;
use libafl::corpus::CorpusId;
use libafl::inputs::BytesInput;
use libafl::mutators::{MutationResult, Mutator};
use libafl::state::{HasCorpus, HasMaxSize, HasRand};
use libafl_bolts::rands::Rand;

use super::havoc::{Havoc, pick_donor};
use super::tokens::Tokens;
use crate::comparisons::ComparisonLog;

/// The number of inputs between two updates of the mutations' probabilities.
const INPUTS_PER_REBALANCE: u64 = 1024;

/// The mutations of a [`MutationStage`](crate::stages::MutationStage), for any LibAFL stage and executor.
///
/// Like MOpt, it learns which mutations add to the corpus for their time. It sees no comparisons and no size fields.
#[derive(Debug)]
#[doc(alias("HavocScheduledMutator", "StdMOptMutator"))]
pub struct HavocMutator {
    havoc: Havoc,
    donor: Vec<u8>,
    no_comparisons: Box<ComparisonLog>,
    /// The number of inputs that have been mutated, and the ticks at which the last one was.
    inputs: u64,
    mutated_at: u64,
}

impl HavocMutator {
    /// Creates a mutator that uses `tokens` as its dictionary.
    pub fn new(tokens: Tokens) -> Result<Self, Error> {
        Ok(Self {
            havoc: Havoc::new(tokens)?,
            donor: Vec::new(),
            no_comparisons: ComparisonLog::new(),
            inputs: 0,
            mutated_at: 0,
        })
    }

    fn learn(&mut self, ticks: u64, kept: Option<CorpusId>) {
        self.havoc.learn(ArmStats { pulls: 1.0, cost: ticks as f64, reward: f64::from(kept.is_some()) });
    }
}

named!(HavocMutator, "HavocMutator");

impl<S: HasCorpus<BytesInput> + HasRand + HasMaxSize> Mutator<BytesInput, S> for HavocMutator {
    fn mutate(&mut self, state: &mut S, input: &mut BytesInput) -> Result<MutationResult, Error> {
        self.inputs += 1;
        if self.inputs.is_multiple_of(INPUTS_PER_REBALANCE) {
            self.havoc.rebalance();
        }
        self.havoc.reseed(state.rand_mut().next());
        pick_donor(state, &mut self.donor)?;
        let is_mutated =
            self.havoc.mutate(input.as_mut(), state.max_size(), &self.donor, &self.no_comparisons);
        self.mutated_at = ticks();
        Ok(if is_mutated { MutationResult::Mutated } else { MutationResult::Skipped })
    }

    fn post_exec(&mut self, _: &mut S, kept: Option<CorpusId>) -> Result<(), Error> {
        self.learn(ticks().saturating_sub(self.mutated_at), kept);
        Ok(())
    }
}

#[test]
fn it_splices_from_the_corpus_and_learns_which_mutations_are_kept() {
    use libafl::corpus::{Corpus, InMemoryCorpus, Testcase};
    use libafl::state::StdState;
    use libafl_bolts::rands::StdRand;

    let corpus = InMemoryCorpus::<BytesInput>::new;
    let mut state = StdState::new(StdRand::with_seed(1), corpus(), corpus(), &mut (), &mut ()).unwrap();
    let id = state.corpus_mut().add(Testcase::new(b"donor".to_vec().into())).unwrap();
    state.set_max_size(20);
    let mut mutator = HavocMutator::new(Tokens::default()).unwrap();
    let spliced = [(); 20].map(|()| {
        let is_spliced = |_: &u64| {
            let mut input = BytesInput::from(b"parent".to_vec());
            mutator.mutate(&mut state, &mut input).unwrap();
            assert!(input.as_ref().len() <= 20);
            let is_spliced = super::find(input.as_ref(), b"donor").is_some();
            mutator.learn(1, is_spliced.then_some(id));
            is_spliced
        };
        (0..INPUTS_PER_REBALANCE).filter(is_spliced).count()
    });
    assert!(spliced[0] > 0 && spliced[19] > 2 * spliced[0], "{spliced:?}");
}
