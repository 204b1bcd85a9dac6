//! The scheduler that `--selection` names.

use std::time::Duration;

use kraken_os::shm::SharedCells;
use libafl::corpus::{Corpus, CorpusId, SchedulerTestcaseMetadata, Testcase};
use libafl::feedbacks::MapIndexesMetadata;
use libafl::inputs::BytesInput;
use libafl::observers::{CanTrack, ExplicitTracking};
use libafl::schedulers::minimizer::TopRatedsMetadata;
use libafl::schedulers::powersched::{PowerSchedule, SchedulerMetadata};
use libafl::schedulers::{
    IndexesLenTimeMinimizerScheduler, RemovableScheduler, Scheduler, StdWeightedScheduler,
};
use libafl::state::HasCorpus;
use libafl::{Error, HasMetadata};
use libafl_bolts::HasLen;
use libafl_kraken::coverage::EdgeObserver;
use libafl_kraken::coverage::metadata::Coverage;
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::limits::MAX_NEW_INPUTS;
use libafl_kraken::scheduler::credit::Credit;
use libafl_kraken::scheduler::{AntColonyScheduler, Rule};

use super::State;
use crate::config::modes::Selection;

type Weighted = IndexesLenTimeMinimizerScheduler<
    StdWeightedScheduler<EdgeObserver, EdgeObserver>,
    BytesInput,
    ExplicitTracking<EdgeObserver, true, false>,
>;

/// LibAFL's scheduler goes over all its favourites at each pick, and expects long rounds in return. With a pick
/// for each of ours it would take half the time.
const ROUNDS_PER_STANDARD_PICK: usize = 16;

enum Choice {
    Colony(Box<AntColonyScheduler<BytesInput>>),
    Standard(Weighted),
}

/// Passes each call on to the chosen scheduler, and times it.
pub struct Selector {
    choice: Choice,
    connection: ManagerConnection,
    /// The standard scheduler's last pick, once for each round that it has left.
    picked: Vec<CorpusId>,
}

impl Selector {
    pub(super) fn new(
        selection: Selection,
        connection: &ManagerConnection,
        state: &mut State,
        edges: &EdgeObserver,
    ) -> Result<Self, Error> {
        let colony = |rule| {
            let scheduler = AntColonyScheduler::new(rule)
                .with_length(BytesInput::len)
                .with_board(connection.region_board());
            SharedCells::new(MAX_NEW_INPUTS)
                .map(|memory| Choice::Colony(Box::new(scheduler.with_memory(memory))))
        };
        let choice = match selection {
            Selection::Aco => colony(Rule::Tuned)?,
            Selection::Paper => colony(Rule::Paper)?,
            Selection::Standard => {
                let weighted =
                    StdWeightedScheduler::with_schedule(state, edges, Some(PowerSchedule::explore()));
                Choice::Standard(Weighted::new(&edges.clone().track_indices(), weighted))
            }
        };
        Ok(Self { choice, connection: connection.clone(), picked: Vec::new() })
    }

    /// Takes over what the worker's last life learned.
    pub(super) fn recall(&mut self) {
        if let Choice::Colony(colony) = &mut self.choice {
            colony.recall();
        }
    }
}

/// Gives LibAFL's schedulers what its calibration stage and its map feedback would have.
fn calibrate(
    state: &mut State,
    id: CorpusId,
    add: impl FnOnce(&mut State) -> Result<(), Error>,
) -> Result<(), Error> {
    let (time, edge_count) = {
        let mut testcase = state.corpus().get(id)?.borrow_mut();
        let coverage = testcase.metadata::<Coverage>()?;
        let time = Duration::from_nanos(coverage.cost.max(1));
        let edges: Vec<usize> = coverage.edges().collect();
        let edge_count = edges.len().max(1) as u64;
        testcase.set_exec_time(time);
        testcase.add_metadata(MapIndexesMetadata::new(edges));
        testcase.add_metadata(SchedulerTestcaseMetadata::new(1));
        (time, edge_count)
    };
    add(state)?;
    state
        .corpus()
        .get(id)?
        .borrow_mut()
        .metadata_mut::<SchedulerTestcaseMetadata>()?
        .set_bitmap_size(edge_count);
    let totals = state.metadata_mut::<SchedulerMetadata>()?;
    totals.set_exec_time(totals.exec_time() + time);
    totals.set_cycles(totals.cycles() + 1);
    totals.set_bitmap_size(totals.bitmap_size() + edge_count);
    totals.set_bitmap_size_log(totals.bitmap_size_log() + (edge_count as f64).log2());
    totals.set_bitmap_entries(totals.bitmap_entries() + 1);
    Ok(())
}

impl Scheduler<BytesInput, State> for Selector {
    fn on_add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error> {
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.on_add(state, id),
            Choice::Standard(weighted) => calibrate(state, id, |state| weighted.on_add(state, id)),
        })
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.next(state),
            Choice::Standard(weighted) => match self.picked.pop() {
                Some(id) => Ok(id),
                None => {
                    weighted.next(state).inspect(|&id| self.picked.resize(ROUNDS_PER_STANDARD_PICK - 1, id))
                }
            },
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
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.on_replace(state, id, previous),
            Choice::Standard(weighted) => calibrate(state, id, |state| {
                // The minimiser would keep the old input's titles, and then miscount the new one's.
                let held = previous.metadata_map().get::<MapIndexesMetadata>();
                if let (Some(held), Some(top)) =
                    (held, state.metadata_map_mut().get_mut::<TopRatedsMetadata>())
                {
                    for edge in &held.list {
                        if top.map.get(edge) == Some(&id) {
                            top.map.remove(edge);
                        }
                    }
                }
                weighted.on_replace(state, id, previous)
            }),
        })
    }
}

impl Credit<State> for Selector {
    fn credit(&mut self, state: &mut State) -> Result<(), Error> {
        self.connection.time_selection(|| match &mut self.choice {
            Choice::Colony(colony) => colony.credit(state),
            Choice::Standard(_) => Ok(()),
        })
    }

    fn mean_pheromone(&self) -> Option<f64> {
        match &self.choice {
            Choice::Colony(colony) => Credit::<State>::mean_pheromone(&**colony),
            Choice::Standard(_) => None,
        }
    }
}
