//! Input selection by ant colony optimisation (Eq. 8-13).

mod board;
mod popularity;
mod priors;

use std::cell::RefCell;

pub use board::RegionBoard;
pub use kraken_policy::colony::Rule;
use kraken_policy::colony::{Colony, deposit, updated_pheromone};
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::HasLen;
use libafl_bolts::rands::{Rand, StdRand};
use priors::Priors;

use crate::Cells;
use crate::coverage::{Coverage, Regions};

/// Under [`Rule::Tuned`], what a child with new hit counts but no new edge adds to Eq. 11.
const MINOR_CHILD: f64 = 0.1;

/// A scheduler that learns from each round.
pub trait Credit<I, S> {
    /// Ends the round on the input last picked, and credits it with the inputs found since.
    fn credit(&mut self, state: &mut S) -> Result<(), Error>;

    /// The mean τ of the inputs, if the scheduler has pheromones.
    fn mean_pheromone(&self) -> Option<f64>;
}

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

/// Picks inputs by pheromone and cost. Its numbers for inputs are their [`CorpusId`]s.
///
/// It reads each test case's [`Coverage`] and [`Regions`] where they are present.
#[derive(Debug)]
pub struct AntColonyScheduler {
    rule: Rule,
    colony: Colony,
    entries: Vec<Entry>,
    priors: Priors,
    round: Option<Round>,
    board: Option<RegionBoard>,
    memory: Option<Cells>,
}

impl AntColonyScheduler {
    /// A scheduler for a worker on its own.
    pub fn new(rule: Rule) -> Self {
        let (colony, priors) = (Colony::new(rule), Priors::default());
        Self { rule, colony, entries: Vec::new(), priors, round: None, board: None, memory: None }
    }

    /// Rewards the regions that no other worker on `board` is working on.
    pub fn with_board(self, board: RegionBoard) -> Self {
        Self { board: Some(board), ..self }
    }

    /// Keeps a copy of each pheromone in `memory`, under the input's serial number.
    pub fn with_memory(self, memory: Cells) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// Takes over the pheromones that a forked copy of this scheduler left in its memory.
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

    /// An input's τ.
    pub fn pheromone(&self, id: CorpusId) -> f64 {
        self.colony.pheromone(id.0)
    }

    fn remember(&self, id: CorpusId, pheromone: f64) {
        if let (Some(memory), Some(serial)) = (&self.memory, self.entries[id.0].serial) {
            memory.set_float(serial as usize, pheromone);
        }
    }

    /// RC in Eq. 11.
    fn own_regions<I>(&self, testcase: &Testcase<I>) -> usize {
        testcase.metadata_map().get::<Regions>().map_or(0, |Regions(regions)| match &self.board {
            Some(board) => board.count_own(regions),
            None => regions.iter().count(),
        })
    }

    fn post_regions<I>(&self, testcase: &Testcase<I>) {
        if let (Some(board), Some(Regions(regions))) = (&self.board, testcase.metadata_map().get()) {
            board.post(regions);
        }
    }

    /// Takes in the cost and the edges of a new or replaced input.
    fn measure<I: HasLen>(&mut self, corpus: &impl Corpus<I>, id: CorpusId) -> Result<(), Error> {
        let (time, len) = cost_of(corpus, id)?;
        self.colony.set_cost(id.0, time, len);
        let (testcase, none) = (corpus.get(id)?.borrow(), Regions::default());
        if let Some(coverage) = testcase.metadata_map().get::<Coverage>() {
            let Regions(regions) = testcase.metadata_map().get().unwrap_or(&none);
            self.entries[id.0].serial = coverage.serial;
            for input in self.priors.enter(id.0, coverage, regions, len).into_iter().chain([id.0]) {
                self.colony.set_prior(input, self.priors.of(input));
            }
        }
        Ok(())
    }
}

/// T and Len in Eq. 9.
fn cost_of<I: HasLen>(corpus: &impl Corpus<I>, id: CorpusId) -> Result<(u64, usize), Error> {
    let mut testcase = corpus.get(id)?.borrow_mut();
    let measured = testcase.metadata_map().get::<Coverage>().map(|coverage| coverage.cost);
    let time = measured.or(testcase.exec_time().map(|time| time.as_nanos() as u64)).unwrap_or(1);
    Ok((time, testcase.load_len(corpus)?))
}

impl<I, S: HasCorpus<I>> Credit<I, S> for AntColonyScheduler {
    fn credit(&mut self, state: &mut S) -> Result<(), Error> {
        let Some(Round { parent, children }) = self.round.take() else { return Ok(()) };
        let first_round = !std::mem::replace(&mut self.entries[parent.0].fuzzed, true);
        let (mut offspring, mut own_regions) = (0.0, 0);
        for child in children.iter().filter_map(|&id| state.corpus().get(id).ok()).map(RefCell::borrow) {
            let is_minor =
                child.metadata_map().get::<Coverage>().is_some_and(|coverage| coverage.new_edges == 0);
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
        self.remember(parent, pheromone);
        Ok(())
    }

    fn mean_pheromone(&self) -> Option<f64> {
        Some(self.colony.mean_pheromone())
    }
}

impl<I: HasLen, S: HasCorpus<I> + HasRand> Scheduler<I, S> for AntColonyScheduler {
    fn on_add(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        let (time, len) = cost_of(state.corpus(), id)?;
        while self.entries.len() <= id.0 {
            let input = self.colony.add(time, len);
            self.entries.push(Entry::default());
            // Disabled test cases take numbers too.
            if input != id.0 {
                self.colony.remove(input);
            }
        }
        self.measure(state.corpus(), id)?;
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
        self.credit(state)?;
        let picked = self.colony.pick(&mut StdRand::with_seed(state.rand_mut().next()));
        let id = CorpusId(picked.ok_or_else(|| Error::empty("the corpus has no input to pick"))?);
        {
            let testcase = state.corpus().get(id)?.borrow();
            self.entries[id.0].serial =
                testcase.metadata_map().get::<Coverage>().and_then(|found| found.serial);
            self.post_regions(&testcase);
        }
        // A round that ends in a crash counts as fruitless. Otherwise the greedy rule would repeat it.
        self.remember(id, updated_pheromone(self.pheromone(id), 0.0));
        self.round = Some(Round { parent: id, children: Vec::new() });
        self.set_current_scheduled(state, Some(id))?;
        Ok(id)
    }

    fn set_current_scheduled(&mut self, state: &mut S, id: Option<CorpusId>) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}

impl<I: HasLen, S: HasCorpus<I>> RemovableScheduler<I, S> for AntColonyScheduler {
    fn on_remove(
        &mut self,
        _state: &mut S,
        id: CorpusId,
        _testcase: &Option<Testcase<I>>,
    ) -> Result<(), Error> {
        self.colony.remove(id.0);
        self.priors.retire(id.0);
        Ok(())
    }

    fn on_replace(&mut self, state: &mut S, id: CorpusId, _previous: &Testcase<I>) -> Result<(), Error> {
        self.measure(state.corpus(), id)
    }
}
