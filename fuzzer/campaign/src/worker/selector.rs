//! The scheduler that `--selection` names, or that the user has added.

use kraken_os::shm::SharedCells;
use kraken_policy::feature::Domain;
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
use libafl_bolts::HasLen;
use libafl_bolts::rands::Rand;
use libafl_bolts::tuples::MatchName;
use libafl_kraken::coverage::EdgeObserver;
use libafl_kraken::coverage::metadata::Coverage;
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::scheduler::credit::Credit;
use libafl_kraken::scheduler::priors::Focus;
use libafl_kraken::scheduler::{AntColonyScheduler, Rule};

use super::State;
use super::added::scheduler::{LibAflScheduler, MakeScheduler};
use super::downcast::as_observers;
use crate::config::modes::Selection;

/// The share of the picks that go to the holders of a role's scores, or in other roles to those of annotations.
const HOLDER_PICKS: f64 = 0.5;

enum Choice {
    Colony(Box<AntColonyScheduler<BytesInput>>),
    Standard(LibAflScheduler),
    Added(LibAflScheduler),
}

/// Passes each call on to the chosen scheduler, and times it. Some picks go to the holders of best scores instead.
pub struct Selector {
    choice: Choice,
    holders: Holders,
    /// The domain of the scores that the present role tries to beat.
    pub(super) domain: Option<Domain>,
    connection: ManagerConnection,
}

fn colony(rule: Rule, connection: &ManagerConnection, pheromones: SharedCells, focus: Focus) -> Choice {
    let scheduler = AntColonyScheduler::new(rule)
        .with_length(BytesInput::len)
        .with_focus(focus)
        .with_region_table(connection.region_table());
    Choice::Colony(Box::new(scheduler.with_shared_pheromones(pheromones)))
}

impl Selector {
    /// The scheduler of a worker's subset.
    pub(super) fn for_subset(connection: &ManagerConnection, pheromones: SharedCells, focus: Focus) -> Self {
        Self::of(colony(Rule::Tuned, connection, pheromones, focus), connection)
    }

    fn of(choice: Choice, connection: &ManagerConnection) -> Self {
        Self { choice, holders: Holders::default(), domain: None, connection: connection.clone() }
    }

    /// Picks the holder of a best score, if it is the holders' turn.
    fn pick_holder(&self, state: &mut State) -> Option<CorpusId> {
        let domain = self.domain.unwrap_or(Domain::Annotations);
        self.holders.pick(domain, 0.0)?;
        let random = state.rand_mut().next_float() / HOLDER_PICKS;
        self.holders.pick(domain, random).filter(|_| random < 1.0).map(CorpusId)
    }

    pub(super) fn new(
        selection: Selection,
        added: Option<MakeScheduler>,
        connection: &ManagerConnection,
        pheromones: SharedCells,
        state: &mut State,
        edges: &EdgeObserver,
        focus: Focus,
    ) -> Self {
        let colony = |rule| colony(rule, connection, pheromones, focus);
        let choice = match (selection, added) {
            (Selection::Aco, Some(make)) => Choice::Added(make(state, edges)),
            (Selection::Aco, None) => colony(Rule::Tuned),
            (Selection::Paper, _) => colony(Rule::Paper),
            (Selection::Standard, _) => {
                let weighted =
                    StdWeightedScheduler::with_schedule(state, edges, Some(PowerSchedule::explore()));
                let minimiser =
                    IndexesLenTimeMinimizerScheduler::new(&edges.clone().track_indices(), weighted);
                Choice::Standard(LibAflScheduler::new(minimiser))
            }
        };
        Self::of(choice, connection)
    }

    /// Takes over what the worker's last fuzz process learned, or the last run.
    pub(super) fn recall(&mut self, state: &State) {
        if let Choice::Colony(colony) = &mut self.choice {
            colony.restore_pheromones(state.corpus());
        }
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
            Choice::Standard(other) | Choice::Added(other) => other.on_add(state, id),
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
            (Choice::Added(added), Some(observers)) => added.on_evaluation(state, input, observers),
            _ => Ok(()),
        }
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        if let Some(id) = self.pick_holder(state) {
            return self.set_current_scheduled(state, Some(id)).map(|()| id);
        }
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.next(state),
            Choice::Standard(other) | Choice::Added(other) => other.next(state),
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
            Choice::Standard(other) | Choice::Added(other) => other.on_replace(state, id, previous),
        })
    }
}

impl Credit<State> for Selector {
    fn credit(&mut self, state: &mut State) -> Result<(), Error> {
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.credit(state),
            Choice::Standard(_) | Choice::Added(_) => Ok(()),
        })
    }

    fn mean_pheromone(&self) -> Option<f64> {
        match &self.choice {
            Choice::Colony(colony) => Credit::<State>::mean_pheromone(&**colony),
            Choice::Standard(_) | Choice::Added(_) => None,
        }
    }
}
