//! The LibAFL scheduler that feeds a corpus to the ant colony of `kraken-policy`.

use std::cell::RefCell;
use std::rc::Rc;

use kraken_os::shm::SharedCells;
use kraken_policy::colony::{Colony, Rule, deposit, updated_pheromone};
use kraken_policy::feature::Feature;
use kraken_policy::frontier::{FlowBlock, Frontier};
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::feedbacks::MapIndexesMetadata;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata};
use libafl_bolts::HasLen;
use libafl_bolts::rands::{Rand, StdRand};
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

use super::priors::{Focus, Priors};
use super::region_table::RegionTable;
use crate::coverage::{Coverage, Regions};

/// What a child counts for in Eq. 11 under [`Rule::Tuned`], if it has new hit counts but no new edge.
const HIT_COUNT_CHILD: f64 = 0.1;

/// The share of a worker's picks that the [`Frontier`] makes.
const FRONTIER_PICKS: f64 = 0.5;

/// What a worker's scheduler knows of the target's code.
#[derive(Debug, Clone, Default)]
pub struct Guide {
    /// The edges near a change.
    pub focus: Focus,
    /// The control flow, which may be unknown.
    pub blocks: Rc<[FlowBlock]>,
}

/// Test case metadata that holds the pheromone τ of an input that has been picked.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Pheromone(f64);

libafl_bolts::impl_serdeany!(Pheromone);

/// What the scheduler keeps for each input, beside the colony's own state.
#[derive(Debug, Clone, Default)]
struct InputInfo {
    /// The input's number in the whole campaign, if it has one yet.
    serial: Option<u32>,
    /// Whether the input has had a round.
    fuzzed: bool,
}

/// A worker's own input gets its serial number only after the scheduler has added it.
fn serial_of<I>(testcase: &Testcase<I>) -> Option<u32> {
    testcase.metadata_map().get::<Coverage>()?.serial
}

/// The input that was picked last, and the new inputs that have been found from it.
#[derive(Debug, Clone)]
struct Round {
    parent: CorpusId,
    children: Vec<CorpusId>,
}

/// A corpus scheduler that picks inputs by ant colony optimisation (ACO). It works with any type of input.
///
/// Each input has a *pheromone*, which rises while fuzzing it finds new inputs, and evaporates otherwise. The
/// scheduler prefers inputs that have much pheromone, and that are short and fast.
///
/// It works with any feedback, and uses what the feedback records. That can be the time from a
/// `TimeFeedback`, or the edges from a map feedback that tracks indices. [Kraken's
/// feedbacks](crate::coverage) record both, and the regions. If it has edges, the scheduler also favours the
/// cheapest inputs that reach rare ones, as LibAFL's `MinimizerScheduler` does.
///
/// Pheromones are kept in the test cases, so a new scheduler carries on with a state that LibAFL has
/// restored. The scheduler keeps none of the metadata that LibAFL's power schedules need. It drops an input
/// that has been disabled, until `on_add` is called for that input again. Inputs that LibAFL's own event
/// managers import are credited to the last pick.
#[derive(Debug)]
#[doc(alias("ACO", "seed selection", "seed scheduling"))]
pub struct AntColonyScheduler<I> {
    rule: Rule,
    length: fn(&I) -> usize,
    colony: Colony,
    /// The index of an input, here and in the colony, is its `CorpusId`.
    inputs: Vec<InputInfo>,
    priors: Priors,
    frontier: Option<Frontier>,
    round: Option<Round>,
    region_table: Option<RegionTable>,
    /// A copy of each pheromone as an `f32`, by the input's serial number, that survives a crash of this process.
    shared_pheromones: Option<SharedCells>,
    /// Whether the inputs that were in the corpus before this scheduler have yet to be added to it.
    must_add_existing: bool,
    /// Whether the shared pheromones must be read before the next pick.
    pub(crate) must_restore: bool,
}

impl<I: Serialize> AntColonyScheduler<I> {
    /// Creates a scheduler that follows `rule`. An input's length is taken to be that of its serialised form.
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            length: |input| postcard::serialize_with_flavor(input, Size::default()).unwrap_or(1),
            colony: Colony::new(rule),
            inputs: Vec::new(),
            priors: Priors::default(),
            frontier: None,
            round: None,
            region_table: None,
            shared_pheromones: None,
            must_add_existing: true,
            must_restore: false,
        }
    }

    /// Creates a worker's scheduler. It rewards inputs for the regions that, according to `table`, no other worker is
    /// fuzzing. It keeps a copy of each pheromone in `pheromones`. It favours the inputs near the change that `guide` has,
    /// or else those at the frontier.
    #[doc(hidden)]
    pub fn for_worker(rule: Rule, table: RegionTable, pheromones: SharedCells, guide: Guide) -> Self
    where
        I: HasLen,
    {
        let mut scheduler = Self::new(rule).with_length(I::len);
        let has_frontier = rule == Rule::Tuned && guide.focus.is_empty() && !guide.blocks.is_empty();
        scheduler.frontier = has_frontier.then(|| Frontier::new(guide.blocks));
        scheduler.priors.focus = guide.focus;
        Self { region_table: Some(table), shared_pheromones: Some(pheromones), ..scheduler }
    }
}

impl<I> AntColonyScheduler<I> {
    /// Measures inputs by `length` instead. Shorter ones are picked more often.
    pub fn with_length(self, length: fn(&I) -> usize) -> Self {
        Self { length, ..self }
    }

    /// Reads the pheromones that a forked copy of this scheduler, or an earlier run, has left in shared memory.
    #[doc(hidden)]
    pub fn restore_pheromones(&mut self, corpus: &impl Corpus<I>) {
        let Some(memory) = &self.shared_pheromones else { return };
        for (input, info) in self.inputs.iter_mut().enumerate() {
            info.serial = info.serial.or_else(|| serial_of(&corpus.get(CorpusId(input)).ok()?.borrow()));
            let pheromone =
                info.serial.map_or(0.0, |serial| f32::from_bits(memory.get(serial as usize)).into());
            if pheromone != 0.0 && pheromone != self.colony.pheromone(input) {
                self.colony.set_pheromone(input, pheromone);
                info.fuzzed = true;
            }
        }
    }

    /// An input's pheromone τ. It starts at 1, and falls to 0.01 once the input stops leading to new inputs.
    /// It is 0 for an unknown input.
    pub fn pheromone(&self, id: CorpusId) -> f64 {
        if id.0 < self.inputs.len() { self.colony.pheromone(id.0) } else { 0.0 }
    }

    /// Saves `pheromone` so that it survives a crash: in shared memory if possible, or else in the test case.
    fn save_pheromone(&self, corpus: &impl Corpus<I>, id: CorpusId, pheromone: f64) {
        match (&self.shared_pheromones, self.inputs[id.0].serial) {
            (Some(memory), Some(serial)) => memory.set(serial as usize, (pheromone as f32).to_bits()),
            _ => corpus
                .get(id)
                .iter()
                .for_each(|testcase| testcase.borrow_mut().add_metadata(Pheromone(pheromone))),
        }
    }

    /// RC in Eq. 11: the number of the input's regions that no other worker is fuzzing.
    fn own_regions(&self, testcase: &Testcase<I>) -> usize {
        testcase.metadata_map().get::<Regions>().map_or(0, |Regions(regions)| match &self.region_table {
            Some(region_table) => region_table.count_own(regions),
            None => regions.iter().count(),
        })
    }

    fn post_regions(&self, testcase: &Testcase<I>) {
        if let (Some(region_table), Some(Regions(regions))) =
            (&self.region_table, testcase.metadata_map().get())
        {
            region_table.post(regions);
        }
    }

    /// On the first call, adds the inputs that are already in the corpus.
    fn add_existing_inputs(
        &mut self,
        corpus: &impl Corpus<I>,
        except: Option<CorpusId>,
    ) -> Result<(), Error> {
        if std::mem::take(&mut self.must_add_existing) {
            corpus.ids().filter(|&id| Some(id) != except).try_for_each(|id| self.add_input(corpus, id))?;
        }
        Ok(())
    }

    fn add_input(&mut self, corpus: &impl Corpus<I>, id: CorpusId) -> Result<(), Error> {
        let (time, len) = self.cost_of(corpus, id)?;
        self.colony.insert(id.0, time, len);
        self.inputs.resize(self.inputs.len().max(id.0 + 1), InputInfo::default());
        if let Some(&Pheromone(pheromone)) = corpus.get(id)?.borrow().metadata_map().get() {
            self.colony.set_pheromone(id.0, pheromone);
            self.inputs[id.0].fuzzed = true;
        }
        self.update_cost_and_prior(corpus, id, (time, len))
    }

    /// Updates the cost and the prior of a new or replaced input.
    fn update_cost_and_prior(
        &mut self,
        corpus: &impl Corpus<I>,
        id: CorpusId,
        (time, len): (u64, usize),
    ) -> Result<(), Error> {
        self.colony.set_cost(id.0, time, len);
        let testcase = corpus.get(id)?.borrow();
        let none = Regions::default();
        // A stock map feedback records only edge indices, which are converted to Kraken's metadata here.
        let stock = testcase.metadata_map().get::<MapIndexesMetadata>().map(|edges| Coverage {
            features: edges.list.iter().map(|&edge| Feature::of_edge(edge, 0)).collect(),
            new_edges: 1,
            cost: time,
            ..Coverage::default()
        });
        if let Some(coverage) = testcase.metadata_map().get::<Coverage>().or(stock.as_ref()) {
            let Regions(regions) = testcase.metadata_map().get().unwrap_or(&none);
            self.inputs[id.0].serial = coverage.serial;
            if let Some(frontier) = &mut self.frontier {
                frontier.add(id.0, coverage.edges(), time as f32 * len.max(1) as f32);
            }
            for input in self.priors.add_input(id.0, coverage, regions, len).into_iter().chain([id.0]) {
                self.colony.set_prior(input, self.priors.of(input));
            }
        }
        Ok(())
    }

    fn remove_input(&mut self, id: CorpusId) {
        if id.0 < self.inputs.len() {
            self.colony.remove(id.0);
            self.priors.remove_input(id.0);
        }
    }

    /// Picks an input. LibAFL does not tell a scheduler when an input is disabled, so such inputs are dropped
    /// here.
    fn pick(&mut self, corpus: &impl Corpus<I>, rand: &mut StdRand) -> Result<CorpusId, Error> {
        let frontier = self.frontier.as_mut().filter(|_| rand.coinflip(FRONTIER_PICKS));
        if let Some(id) = frontier.and_then(|frontier| frontier.pick(rand)).map(CorpusId)
            && corpus.get(id).is_ok()
        {
            return Ok(id);
        }
        loop {
            let id = CorpusId(
                self.colony.pick(rand).ok_or_else(|| Error::empty("the corpus has no input to pick"))?,
            );
            if corpus.get(id).is_ok() {
                return Ok(id);
            }
            self.remove_input(id);
        }
    }

    /// The input's execution time and length, which are T and Len in Eq. 9.
    fn cost_of(&self, corpus: &impl Corpus<I>, id: CorpusId) -> Result<(u64, usize), Error> {
        let mut testcase = corpus.get(id)?.borrow_mut();
        let measured = testcase.metadata_map().get::<Coverage>().map(|coverage| coverage.cost);
        let time = measured.or(testcase.exec_time().map(|time| time.as_nanos() as u64)).unwrap_or(1);
        Ok((time, (self.length)(testcase.load_input(corpus)?)))
    }

    /// Ends the current round, and credits the picked input with the new inputs that the round found.
    #[doc(hidden)]
    pub fn credit(&mut self, state: &impl HasCorpus<I>) {
        let Some(Round { parent, children }) = self.round.take() else { return };
        let first_round = !std::mem::replace(&mut self.inputs[parent.0].fuzzed, true);
        let mut child_count = 0.0;
        let mut own_regions = 0;
        for child in children.iter().filter_map(|&id| state.corpus().get(id).ok()).map(RefCell::borrow) {
            let has_only_new_hit_counts =
                child.metadata_map().get::<Coverage>().is_some_and(Coverage::has_only_new_hit_counts);
            if has_only_new_hit_counts && self.rule == Rule::Tuned {
                child_count += HIT_COUNT_CHILD;
            } else {
                child_count += 1.0;
                own_regions += self.own_regions(&child);
            }
        }
        if first_round {
            own_regions += state.corpus().get(parent).map_or(0, |parent| self.own_regions(&parent.borrow()));
        }
        let pheromone = updated_pheromone(self.pheromone(parent), deposit(child_count, own_regions));
        self.colony.set_prior(parent.0, self.priors.of(parent.0));
        self.colony.set_pheromone(parent.0, pheromone);
        self.save_pheromone(state.corpus(), parent, pheromone);
    }

    /// The mean pheromone τ of the inputs.
    #[doc(hidden)]
    pub fn mean_pheromone(&self) -> f64 {
        self.colony.mean_pheromone()
    }
}

impl<I, S: HasCorpus<I> + HasRand> Scheduler<I, S> for AntColonyScheduler<I> {
    fn on_add(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        self.add_existing_inputs(state.corpus(), Some(id))?;
        self.add_input(state.corpus(), id)?;
        // An input that already has a serial number was imported from another worker, and is no child of this
        // round. This worker's own inputs get their numbers later, when they are sent to the manager.
        if let (Some(round), None) = (&mut self.round, self.inputs[id.0].serial) {
            round.children.push(id);
            let mut testcase = state.corpus().get(id)?.borrow_mut();
            testcase.set_parent_id(round.parent);
            self.post_regions(&testcase);
        }
        Ok(())
    }

    fn next(&mut self, state: &mut S) -> Result<CorpusId, Error> {
        self.add_existing_inputs(state.corpus(), None)?;
        if std::mem::take(&mut self.must_restore) {
            self.restore_pheromones(state.corpus());
        }
        self.credit(state);
        let mut rand = StdRand::with_seed(state.rand_mut().next());
        let id = self.pick(state.corpus(), &mut rand)?;
        self.frontier.iter_mut().for_each(|frontier| frontier.charge(id.0));
        {
            let testcase = state.corpus().get(id)?.borrow();
            self.inputs[id.0].serial = serial_of(&testcase);
            self.post_regions(&testcase);
        }
        // The pheromone is saved now as if the round found nothing, in case the round ends in a crash.
        // Otherwise the greedy rule would pick the same input after the restart.
        self.save_pheromone(state.corpus(), id, updated_pheromone(self.pheromone(id), 0.0));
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
        self.remove_input(id);
        Ok(())
    }

    /// The new input takes over the old one's pheromone.
    fn on_replace(&mut self, state: &mut S, id: CorpusId, previous: &Testcase<I>) -> Result<(), Error> {
        if let Some(&pheromone) = previous.metadata_map().get::<Pheromone>() {
            state.corpus().get(id)?.borrow_mut().add_metadata(pheromone);
        }
        self.add_existing_inputs(state.corpus(), None)?;
        if self.pheromone(id) > 0.0 {
            self.update_cost_and_prior(state.corpus(), id, self.cost_of(state.corpus(), id)?)
        } else {
            self.add_input(state.corpus(), id)
        }
    }
}
