//! Runs one of LibAFL's schedulers on Kraken's corpus: the one of `--selection standard`, or one that a user has added.

use std::time::Duration;

use libafl::corpus::{Corpus, CorpusId, SchedulerTestcaseMetadata, Testcase};
use libafl::feedbacks::MapIndexesMetadata;
use libafl::inputs::BytesInput;
use libafl::schedulers::minimizer::TopRatedsMetadata;
use libafl::schedulers::powersched::SchedulerMetadata;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::state::HasCorpus;
use libafl::{Error, HasMetadata};
use libafl_kraken::coverage::{Coverage, EdgeObserver};

use crate::worker::{Observers, State};

/// Makes a scheduler once the worker has its state and its observer of edges.
pub(in crate::worker) type MakeScheduler =
    Box<dyn FnOnce(&mut State, &EdgeObserver) -> Box<dyn LibAflScheduler>>;

/// A scheduler that expects the metadata of LibAFL's calibration stage and map feedback. [`Scheduler`] itself cannot be a
/// trait object, since one of its methods is generic.
pub(in crate::worker) trait LibAflScheduler {
    fn add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error>;
    fn evaluate(&mut self, state: &mut State, input: &BytesInput, seen: &Observers) -> Result<(), Error>;
    fn replace(&mut self, state: &mut State, id: CorpusId, old: &Testcase<BytesInput>) -> Result<(), Error>;
    fn pick(&mut self, state: &mut State) -> Result<CorpusId, Error>;
}

impl<CS: Scheduler<BytesInput, State> + RemovableScheduler<BytesInput, State>> LibAflScheduler for CS {
    fn add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error> {
        with_calibration(state, id, |state| self.on_add(state, id))
    }

    fn evaluate(&mut self, state: &mut State, input: &BytesInput, seen: &Observers) -> Result<(), Error> {
        self.on_evaluation(state, input, seen)
    }

    fn replace(&mut self, state: &mut State, id: CorpusId, old: &Testcase<BytesInput>) -> Result<(), Error> {
        // LibAFL's minimiser would keep the old input as the best for its edges, and then miscount the new one's.
        if let Some(edges) = old.metadata_map().get::<MapIndexesMetadata>()
            && let Some(best) = state.metadata_map_mut().get_mut::<TopRatedsMetadata>()
        {
            for edge in &edges.list {
                if best.map.get(edge) == Some(&id) {
                    best.map.remove(edge);
                }
            }
        }
        with_calibration(state, id, |state| self.on_replace(state, id, old))
    }

    fn pick(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        self.next(state)
    }
}

/// Calls `add`, which tells the scheduler of the input `id`, and records the input's time and edges as LibAFL does.
fn with_calibration(
    state: &mut State,
    id: CorpusId,
    add: impl FnOnce(&mut State) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut testcase = state.corpus().get(id)?.borrow_mut();
    let coverage = testcase.metadata::<Coverage>()?;
    let time = Duration::from_nanos(coverage.cost.max(1));
    let edges: Vec<usize> = coverage.edges().collect();
    let edge_count = edges.len().max(1) as u64;
    testcase.set_exec_time(time);
    testcase.add_metadata(MapIndexesMetadata::new(edges));
    testcase.add_metadata(SchedulerTestcaseMetadata::new(1));
    drop(testcase);
    add(state)?;
    let mut testcase = state.corpus().get(id)?.borrow_mut();
    testcase.metadata_mut::<SchedulerTestcaseMetadata>()?.set_bitmap_size(edge_count);
    drop(testcase);
    // Only the schedulers that have a power schedule keep these totals.
    if let Some(totals) = state.metadata_map_mut().get_mut::<SchedulerMetadata>() {
        totals.set_exec_time(totals.exec_time() + time);
        totals.set_cycles(totals.cycles() + 1);
        totals.set_bitmap_size(totals.bitmap_size() + edge_count);
        totals.set_bitmap_size_log(totals.bitmap_size_log() + (edge_count as f64).log2());
        totals.set_bitmap_entries(totals.bitmap_entries() + 1);
    }
    Ok(())
}
