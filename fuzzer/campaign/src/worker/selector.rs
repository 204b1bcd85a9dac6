//! The scheduler that `--selection` names, or that the user has added.

use kraken_policy::holders::Holders;
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::inputs::BytesInput;
use libafl::observers::CanTrack;
use libafl::schedulers::powersched::PowerSchedule;
use libafl::schedulers::{
    IndexesLenTimeMinimizerScheduler, RemovableScheduler, Scheduler, StdWeightedScheduler,
};
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::rands::Rand;
use libafl_bolts::tuples::MatchName;
use libafl_kraken::coverage::{Coverage, EdgeObserver};
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::scheduler::{AntColonyScheduler, Rule};

use super::State;
use super::added::scheduler::{LibAflScheduler, MakeScheduler};
use super::downcast::as_observers;
use crate::config::modes::Selection;

/// The share of the picks that go to the holders of best scores, if the target has annotations.
const HOLDER_PICKS: f64 = 0.5;
/// LibAFL's schedulers may go over all their favourites at each pick, and expect long rounds in return. With a pick
/// for each of Kraken's short rounds they would take half the time.
const ROUNDS_PER_PICK: usize = 16;

pub(super) enum Choice {
    Colony(Box<AntColonyScheduler<BytesInput>>),
    Standard(Box<dyn LibAflScheduler>),
    Added(Box<dyn LibAflScheduler>),
}

impl Choice {
    pub(super) fn new(
        selection: Selection,
        added: Option<MakeScheduler>,
        colony: impl FnOnce(Rule) -> AntColonyScheduler<BytesInput>,
        state: &mut State,
        edges: &EdgeObserver,
    ) -> Self {
        match (selection, added) {
            (Selection::Aco, Some(make)) => Self::Added(make(state, edges)),
            (Selection::Aco, None) => Self::Colony(colony(Rule::Tuned).into()),
            (Selection::Paper, _) => Self::Colony(colony(Rule::Paper).into()),
            (Selection::Standard, _) => {
                let weighted =
                    StdWeightedScheduler::with_schedule(state, edges, Some(PowerSchedule::explore()));
                let edges = edges.clone().track_indices();
                Self::Standard(Box::new(IndexesLenTimeMinimizerScheduler::new(&edges, weighted)))
            }
        }
    }
}

/// Passes each call on to the chosen scheduler, and times it. Some picks go to the holders of best scores instead.
pub struct Selector {
    choice: Choice,
    /// The last pick of one of LibAFL's schedulers, once for each round that it has left.
    picked: Vec<CorpusId>,
    holders: Holders,
    connection: ManagerConnection,
}

impl Selector {
    pub(super) fn new(choice: Choice, connection: &ManagerConnection) -> Self {
        let connection = connection.clone();
        Self { choice, picked: Vec::new(), holders: Holders::default(), connection }
    }

    /// Picks the holder of a best score, if it is the holders' turn.
    fn pick_holder(&self, state: &mut State) -> Option<CorpusId> {
        self.holders.pick(0.0)?;
        let random = state.rand_mut().next_float() / HOLDER_PICKS;
        self.holders.pick(random).filter(|_| random < 1.0).map(CorpusId)
    }

    /// Takes over what the worker's last fuzz process learned, or the last run.
    pub(super) fn recall(&mut self, state: &State) {
        if let Choice::Colony(colony) = &mut self.choice {
            colony.restore_pheromones(state.corpus());
        }
    }

    /// Ends the round, and credits the picked input with what it has found.
    pub(super) fn credit(&mut self, state: &State) {
        if let Choice::Colony(colony) = &mut self.choice {
            self.connection.time_selection(|| colony.credit(state));
        }
    }

    pub(super) fn mean_pheromone(&self) -> Option<f64> {
        if let Choice::Colony(colony) = &self.choice { Some(colony.mean_pheromone()) } else { None }
    }
}

impl Scheduler<BytesInput, State> for Selector {
    fn on_add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error> {
        let testcase = state.corpus().get(id)?.borrow();
        let coverage = testcase.metadata_map().get::<Coverage>();
        let has_only_scores = coverage.is_some_and(Coverage::has_only_scores);
        self.holders.add(id.0, coverage.iter().flat_map(|coverage| coverage.novel.iter()));
        drop(testcase);
        self.connection.time_selection(|| match &mut self.choice {
            // Such inputs are many, and most are soon beaten.
            Choice::Colony(_) if has_only_scores => Ok(()),
            Choice::Colony(colony) => colony.on_add(state, id),
            Choice::Standard(other) | Choice::Added(other) => other.add(state, id),
        })
    }

    /// Only an added scheduler is told of each execution. That costs a hash of the edges, which the others never read.
    #[inline]
    fn on_evaluation<OT: MatchName>(
        &mut self,
        state: &mut State,
        input: &BytesInput,
        observers: &OT,
    ) -> Result<(), Error> {
        match (&mut self.choice, as_observers(observers)) {
            (Choice::Added(added), Some(observers)) => added.evaluate(state, input, observers),
            _ => Ok(()),
        }
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        if let Some(id) = self.pick_holder(state) {
            return self.set_current_scheduled(state, Some(id)).map(|()| id);
        }
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.next(state),
            Choice::Standard(other) | Choice::Added(other) => {
                if self.picked.is_empty() {
                    self.picked = vec![other.pick(state)?; ROUNDS_PER_PICK];
                }
                Ok(self.picked.swap_remove(0))
            }
        })
    }

    fn set_current_scheduled(&mut self, state: &mut State, id: Option<CorpusId>) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}

impl RemovableScheduler<BytesInput, State> for Selector {
    fn on_replace(
        &mut self,
        state: &mut State,
        id: CorpusId,
        previous: &Testcase<BytesInput>,
    ) -> Result<(), Error> {
        let has_only_scores =
            previous.metadata_map().get::<Coverage>().is_some_and(Coverage::has_only_scores);
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(_) if has_only_scores => Ok(()),
            Choice::Colony(colony) => colony.on_replace(state, id, previous),
            Choice::Standard(other) | Choice::Added(other) => other.replace(state, id, previous),
        })
    }
}
