//! Input selection by ant colony optimisation: the paper's Eq. 8 to 13.
//!
//! ```
//! use libafl::corpus::{Corpus, InMemoryCorpus, Testcase};
//! use libafl::inputs::ValueInput;
//! use libafl::schedulers::Scheduler;
//! use libafl::state::{HasCorpus, StdState};
//! use libafl_bolts::rands::StdRand;
//! use libafl_kraken::scheduler::{AntColonyScheduler, Rule};
//!
//! let (corpus, solutions) = (InMemoryCorpus::new(), InMemoryCorpus::new());
//! let mut state = StdState::new(StdRand::with_seed(1), corpus, solutions, &mut (), &mut ())?;
//! let mut scheduler = AntColonyScheduler::new(Rule::Tuned);
//! let id = state.corpus_mut().add(Testcase::new(ValueInput::new(7u32)))?;
//! scheduler.on_add(&mut state, id)?;
//!
//! // The first round finds nothing, so the input's pheromone evaporates.
//! assert_eq!([scheduler.next(&mut state)?, scheduler.next(&mut state)?], [id; 2]);
//! assert!(scheduler.pheromone(id) < 1.0);
//! # Ok::<(), libafl::Error>(())
//! ```

#[doc(hidden)]
pub mod board;
#[doc(hidden)]
pub mod credit;
mod popularity;
mod priors;

use std::cell::RefCell;

use board::RegionBoard;
use credit::Credit;
use kraken_os::shm::SharedCells;
pub use kraken_policy::colony::Rule;
use kraken_policy::colony::{Colony, deposit, updated_pheromone};
use kraken_policy::feature::Feature;
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::feedbacks::MapIndexesMetadata;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::rands::{Rand, StdRand};
use postcard::ser_flavors::Size;
use priors::Priors;
use serde::{Deserialize, Serialize};

use crate::coverage::metadata::Coverage;
use crate::coverage::regions::Regions;

/// Under [`Rule::Tuned`], what a child with new hit counts but no new edge adds to Eq. 11.
const MINOR_CHILD: f64 = 0.1;

/// Test case metadata: the τ of an input that has been picked.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Pheromone(f64);

libafl_bolts::impl_serdeany!(Pheromone);

#[derive(Debug, Clone, Default)]
struct Entry {
    serial: Option<u32>,
    fuzzed: bool,
}

#[derive(Debug, Clone)]
struct Round {
    parent: CorpusId,
    children: Vec<CorpusId>,
}

/// Picks inputs of any type by their pheromone, which rises while they yield finds, and by their cost.
///
/// It works with any feedback, and uses what that records: the time from a `TimeFeedback`, the edges from a map
/// feedback that tracks indices, or both and the regions from [ours](crate::coverage). With edges it also favours
/// inputs that are the cheapest way to rare ones.
///
/// Pheromones are kept in the test cases, so a new scheduler carries on with a state that LibAFL has restored.
/// It keeps none of the metadata that LibAFL's power schedules need. It drops an input that has been disabled, until
/// `on_add` is called for that again. Inputs that LibAFL's own event managers import count as finds of the last pick.
#[derive(Debug)]
pub struct AntColonyScheduler<I> {
    rule: Rule,
    length: fn(&I) -> usize,
    colony: Colony,
    /// Like the colony's inputs, by their `CorpusId`s.
    entries: Vec<Entry>,
    priors: Priors,
    round: Option<Round>,
    board: Option<RegionBoard>,
    memory: Option<SharedCells>,
    /// Whether it has yet to look at the inputs that the corpus had before it.
    is_fresh: bool,
    /// Whether it has yet to look at its memory.
    must_recall: bool,
}

impl<I: Serialize> AntColonyScheduler<I> {
    /// A scheduler that follows `rule`. It takes an input's length to be that of its serialised form.
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            length: |input| postcard::serialize_with_flavor(input, Size::default()).unwrap_or(1),
            colony: Colony::new(rule),
            entries: Vec::new(),
            priors: Priors::default(),
            round: None,
            board: None,
            memory: None,
            is_fresh: true,
            must_recall: false,
        }
    }
}

impl<I> AntColonyScheduler<I> {
    /// Measures inputs by `length` instead. Shorter ones are picked more often.
    pub fn with_length(self, length: fn(&I) -> usize) -> Self {
        Self { length, ..self }
    }

    /// Has each forked copy [recall](Self::recall) before its first pick.
    pub(crate) fn recalling(self) -> Self {
        Self { must_recall: true, ..self }
    }

    /// Rewards the regions that no other worker on `board` is working on.
    #[doc(hidden)]
    pub fn with_board(self, board: RegionBoard) -> Self {
        Self { board: Some(board), ..self }
    }

    /// Keeps a copy of each pheromone in `memory`, under the input's serial number.
    #[doc(hidden)]
    pub fn with_memory(self, memory: SharedCells) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// Takes over the pheromones that a forked copy of this scheduler left in its memory.
    #[doc(hidden)]
    pub fn recall(&mut self) {
        let Some(memory) = &self.memory else { return };
        for (input, entry) in self.entries.iter_mut().enumerate() {
            let pheromone = entry.serial.map_or(0.0, |serial| memory.get_float(serial as usize));
            if pheromone != 0.0 && pheromone != self.colony.pheromone(input) {
                self.colony.set_pheromone(input, pheromone);
                entry.fuzzed = true;
            }
        }
    }

    /// An input's pheromone τ: 1 at first, down to 0.01 once it has stopped yielding, and 0 if it is not known.
    pub fn pheromone(&self, id: CorpusId) -> f64 {
        if id.0 < self.entries.len() { self.colony.pheromone(id.0) } else { 0.0 }
    }

    /// Keeps `pheromone` where a crash does not take it.
    fn remember(&self, corpus: &impl Corpus<I>, id: CorpusId, pheromone: f64) {
        match (&self.memory, self.entries[id.0].serial) {
            (Some(memory), Some(serial)) => memory.set_float(serial as usize, pheromone),
            _ => corpus
                .get(id)
                .iter()
                .for_each(|testcase| testcase.borrow_mut().add_metadata(Pheromone(pheromone))),
        }
    }

    /// RC in Eq. 11.
    fn own_regions(&self, testcase: &Testcase<I>) -> usize {
        testcase.metadata_map().get::<Regions>().map_or(0, |Regions(regions)| match &self.board {
            Some(board) => board.count_own(regions),
            None => regions.iter().count(),
        })
    }

    fn post_regions(&self, testcase: &Testcase<I>) {
        if let (Some(board), Some(Regions(regions))) = (&self.board, testcase.metadata_map().get()) {
            board.post(regions);
        }
    }

    /// Takes in the inputs that the corpus had before the first call.
    fn catch_up(&mut self, corpus: &impl Corpus<I>, except: Option<CorpusId>) -> Result<(), Error> {
        if std::mem::take(&mut self.is_fresh) {
            corpus.ids().filter(|&id| Some(id) != except).try_for_each(|id| self.enter(corpus, id))?;
        }
        Ok(())
    }

    fn enter(&mut self, corpus: &impl Corpus<I>, id: CorpusId) -> Result<(), Error> {
        let (time, len) = self.cost_of(corpus, id)?;
        self.colony.insert(id.0, time, len);
        self.entries.resize(self.entries.len().max(id.0 + 1), Entry::default());
        if let Some(&Pheromone(pheromone)) = corpus.get(id)?.borrow().metadata_map().get() {
            self.colony.set_pheromone(id.0, pheromone);
            self.entries[id.0].fuzzed = true;
        }
        self.measure(corpus, id, (time, len))
    }

    /// Takes in the cost and the edges of a new or replaced input.
    fn measure(
        &mut self,
        corpus: &impl Corpus<I>,
        id: CorpusId,
        (time, len): (u64, usize),
    ) -> Result<(), Error> {
        self.colony.set_cost(id.0, time, len);
        let (testcase, none) = (corpus.get(id)?.borrow(), Regions::default());
        let stock = testcase.metadata_map().get::<MapIndexesMetadata>().map(|edges| Coverage {
            features: edges.list.iter().map(|&edge| Feature::of_edge(edge, 0)).collect(),
            new_edges: 1,
            cost: time,
            ..Coverage::default()
        });
        if let Some(coverage) = testcase.metadata_map().get::<Coverage>().or(stock.as_ref()) {
            let Regions(regions) = testcase.metadata_map().get().unwrap_or(&none);
            self.entries[id.0].serial = coverage.serial;
            for input in self.priors.enter(id.0, coverage, regions, len).into_iter().chain([id.0]) {
                self.colony.set_prior(input, self.priors.of(input));
            }
        }
        Ok(())
    }

    fn retire(&mut self, id: CorpusId) {
        if id.0 < self.entries.len() {
            self.colony.remove(id.0);
            self.priors.retire(id.0);
        }
    }

    /// A scheduler is not told when an input is disabled.
    fn pick(&mut self, corpus: &impl Corpus<I>, rand: &mut StdRand) -> Result<CorpusId, Error> {
        loop {
            let id = CorpusId(
                self.colony.pick(rand).ok_or_else(|| Error::empty("the corpus has no input to pick"))?,
            );
            if corpus.get(id).is_ok() {
                return Ok(id);
            }
            self.retire(id);
        }
    }

    /// T and Len in Eq. 9.
    fn cost_of(&self, corpus: &impl Corpus<I>, id: CorpusId) -> Result<(u64, usize), Error> {
        let mut testcase = corpus.get(id)?.borrow_mut();
        let measured = testcase.metadata_map().get::<Coverage>().map(|coverage| coverage.cost);
        let time = measured.or(testcase.exec_time().map(|time| time.as_nanos() as u64)).unwrap_or(1);
        Ok((time, (self.length)(testcase.load_input(corpus)?)))
    }
}

#[doc(hidden)]
impl<I, S: HasCorpus<I>> Credit<S> for AntColonyScheduler<I> {
    fn credit(&mut self, state: &mut S) -> Result<(), Error> {
        let Some(Round { parent, children }) = self.round.take() else { return Ok(()) };
        let first_round = !std::mem::replace(&mut self.entries[parent.0].fuzzed, true);
        let (mut offspring, mut own_regions) = (0.0, 0);
        for child in children.iter().filter_map(|&id| state.corpus().get(id).ok()).map(RefCell::borrow) {
            let is_minor = child.metadata_map().get::<Coverage>().is_some_and(Coverage::is_minor);
            if is_minor && self.rule == Rule::Tuned {
                offspring += MINOR_CHILD;
            } else {
                offspring += 1.0;
                own_regions += self.own_regions(&child);
            }
        }
        if first_round {
            own_regions += state.corpus().get(parent).map_or(0, |parent| self.own_regions(&parent.borrow()));
        }
        let pheromone = updated_pheromone(self.pheromone(parent), deposit(offspring, own_regions));
        self.colony.set_prior(parent.0, self.priors.of(parent.0));
        self.colony.set_pheromone(parent.0, pheromone);
        self.remember(state.corpus(), parent, pheromone);
        Ok(())
    }

    fn mean_pheromone(&self) -> Option<f64> {
        Some(self.colony.mean_pheromone())
    }
}

impl<I, S: HasCorpus<I> + HasRand> Scheduler<I, S> for AntColonyScheduler<I> {
    fn on_add(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        self.catch_up(state.corpus(), Some(id))?;
        self.enter(state.corpus(), id)?;
        // Another worker's find comes with its serial number; ours gets one when it is announced.
        if let (Some(round), None) = (&mut self.round, self.entries[id.0].serial) {
            round.children.push(id);
            let mut testcase = state.corpus().get(id)?.borrow_mut();
            testcase.set_parent_id(round.parent);
            self.post_regions(&testcase);
        }
        Ok(())
    }

    fn next(&mut self, state: &mut S) -> Result<CorpusId, Error> {
        self.catch_up(state.corpus(), None)?;
        if std::mem::take(&mut self.must_recall) {
            self.recall();
        }
        self.credit(state)?;
        let mut rand = StdRand::with_seed(state.rand_mut().next());
        let id = self.pick(state.corpus(), &mut rand)?;
        {
            let testcase = state.corpus().get(id)?.borrow();
            self.entries[id.0].serial =
                testcase.metadata_map().get::<Coverage>().and_then(|found| found.serial);
            self.post_regions(&testcase);
        }
        // A round that ends in a crash counts as fruitless. Otherwise the greedy rule would repeat it.
        self.remember(state.corpus(), id, updated_pheromone(self.pheromone(id), 0.0));
        self.round = Some(Round { parent: id, children: Vec::new() });
        self.set_current_scheduled(state, Some(id))?;
        Ok(id)
    }

    fn set_current_scheduled(&mut self, state: &mut S, id: Option<CorpusId>) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}

impl<I, S: HasCorpus<I>> RemovableScheduler<I, S> for AntColonyScheduler<I> {
    fn on_remove(&mut self, _: &mut S, id: CorpusId, _: &Option<Testcase<I>>) -> Result<(), Error> {
        self.retire(id);
        Ok(())
    }

    /// The new input takes over the old one's pheromone.
    fn on_replace(&mut self, state: &mut S, id: CorpusId, previous: &Testcase<I>) -> Result<(), Error> {
        if let Some(&pheromone) = previous.metadata_map().get::<Pheromone>() {
            state.corpus().get(id)?.borrow_mut().add_metadata(pheromone);
        }
        self.catch_up(state.corpus(), None)?;
        if self.pheromone(id) > 0.0 {
            self.measure(state.corpus(), id, self.cost_of(state.corpus(), id)?)
        } else {
            self.enter(state.corpus(), id)
        }
    }
}
