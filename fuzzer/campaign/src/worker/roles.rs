//! Prepares a worker's fuzzer for the role of its next round.

use kraken_policy::roles::Role;
use libafl::corpus::Corpus;
use libafl::state::HasCorpus;
use libafl::{Error, Evaluator, HasMetadata, HasScheduler};
use libafl_kraken::coverage::Coverage;

use super::Events;
use super::hooks::{Hooks, Parts};

/// A role looks at this many of the known inputs before each of its rounds, until it has scored them all.
const SCORED_PER_ROUND: usize = 1024;
/// A known input that takes more ticks than this is not scored, since tracing makes it slower still.
pub(super) const MAX_SCORED_COST: u64 = 50_000_000;

impl Hooks<'_> {
    /// Chooses the role of the next round, and prepares the fuzzer for it.
    pub(super) fn take_role(&mut self, parts: &mut Parts, events: &mut Events) -> Result<(), Error> {
        if let (Role::Subset, cost) = self.connection.take_turn(&self.config.roles, self.config.repeatable) {
            self.subset.charge(cost);
        }
        let role = match self.connection.role() {
            Role::Subset if !self.subset.enter(parts, events)? => Role::Plain,
            role => role,
        };
        self.budget.set_role(role);
        parts.executor.score(role.domain());
        parts.fuzzer.scheduler_mut().domain = role.domain();
        if role.domain().is_some() { self.score_known_inputs(role, parts, events) } else { Ok(()) }
    }

    /// Runs some of the inputs that `role` has not yet scored, so that a child must beat those too.
    ///
    /// The spare seeds include the holders that earlier runs have saved, which have no new edge and are not in the corpus.
    fn score_known_inputs(&self, role: Role, parts: &mut Parts, events: &mut Events) -> Result<(), Error> {
        let Parts { fuzzer, executor, state } = parts;
        let seeds = &self.config.seeds;
        for _ in 0..SCORED_PER_ROUND {
            let Some(index) = self.connection.next_to_score(role, seeds.len() + state.corpus().count())
            else {
                break;
            };
            let input = match index.checked_sub(seeds.len()) {
                None => self.connection.is_spare_seed(index).then(|| seeds[index].into()),
                Some(nth) => {
                    let testcase = state.corpus().get(state.corpus().nth(nth))?.borrow();
                    let coverage = testcase.metadata::<Coverage>()?;
                    (coverage.cost <= MAX_SCORED_COST && !coverage.has_only_scores())
                        .then(|| testcase.input().clone())
                        .flatten()
                }
            };
            input.map(|input| fuzzer.evaluate_input(state, executor, events, &input)).transpose()?;
        }
        Ok(())
    }
}
