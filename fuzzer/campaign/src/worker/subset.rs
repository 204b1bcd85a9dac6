//! The `subset` role: the worker starts again from a random part of the corpus, with that part's coverage only.
//!
//! In the campaign's corpus, the first input to reach an edge shuts out all later ones. In a subset other inputs reach it
//! first, and those may lead further. [`subsets`] says what each is drawn from.

use kraken_os::shm::{PAGE, Segment, SharedCells};
use kraken_policy::subsets;
use libafl::corpus::{Corpus, InMemoryCorpus};
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, HasImported, HasRand};
use libafl::{Error, Evaluator, HasFeedback, HasMetadata, HasScheduler};
use libafl_bolts::rands::Rand;
use libafl_kraken::coverage::Coverage;
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::limits::MAX_NEW_INPUTS;
use libafl_kraken::scheduler::{Guide, Rule};

use super::Events;
use super::hooks::Parts;
use super::selector::{Choice, Selector};

/// A subset is fuzzed for at least this many times as long as it took to run its inputs.
const MIN_LENGTH_FACTOR: f64 = 10.0;

// These are the indices of the cells that describe the present subset. The last three are of doubles.
/// How many subsets there have been.
const NUMBER: usize = 0;
/// How many inputs have yet to be drawn.
const DRAWS_LEFT: usize = 1;
/// The ticks that have been spent on it, and those after which it ends.
const SPENT: usize = 1;
const LENGTH: usize = 2;
/// Not 0 once its first round has been charged, which is the one that drew its inputs.
const IS_MEASURED: usize = 3;

// These are the offsets of the parts of the shared memory, which follow those cells.
const CLAIMS: usize = PAGE;
const PHEROMONES: usize = CLAIMS + 4 * MAX_NEW_INPUTS;
const END: usize = PHEROMONES + 4 * MAX_NEW_INPUTS;

/// A worker's subset. While the worker is in it, the fields hold the campaign's corpus and scheduler instead.
pub(super) struct Subset {
    connection: ManagerConnection,
    /// What must outlast a fuzz process.
    memory: Segment,
    /// The number of the subset whose inputs this process has.
    number: u32,
    corpus: InMemoryCorpus<BytesInput>,
    imported: usize,
    selector: Selector,
    guide: Guide,
    /// The number of the run's seeds.
    seeds: usize,
    is_entered: bool,
}

fn new_selector(connection: &ManagerConnection, memory: &Segment, guide: &Guide) -> Selector {
    let colony = connection.scheduler(Rule::Tuned, memory.cells(PHEROMONES..END), guide.clone());
    Selector::new(Choice::Colony(colony.into()), connection)
}

impl Subset {
    pub(super) fn new(connection: &ManagerConnection, guide: Guide, seeds: usize) -> Result<Self, Error> {
        let memory = Segment::anonymous(END)?;
        Ok(Self {
            connection: connection.clone(),
            number: 0,
            corpus: InMemoryCorpus::new(),
            imported: 0,
            // Each subset gets a scheduler of its own, so this one needs no guide.
            selector: new_selector(connection, &memory, &Guide::default()),
            guide,
            seeds,
            is_entered: false,
            memory,
        })
    }

    /// The cells for the stages' claims on the subset's inputs.
    pub(super) fn claims(&self) -> SharedCells {
        self.memory.cells(CLAIMS..PHEROMONES)
    }

    /// Charges the subset for a round.
    pub(super) fn charge(&self, cost: f64) {
        let cells = self.memory.cells(0..CLAIMS);
        let spent = cells.get_double(SPENT) + cost;
        cells.set_double(SPENT, spent);
        if cells.get(DRAWS_LEFT) == 0 && cells.get_double(IS_MEASURED) == 0.0 {
            cells.set_double(IS_MEASURED, 1.0);
            cells.set_double(LENGTH, cells.get_double(LENGTH).max(MIN_LENGTH_FACTOR * spent));
        }
    }

    /// Brings the supervisor's copy of the subset up to date.
    pub(super) fn catch_up(&mut self, parts: &mut Parts, events: &mut Events) -> Result<(), Error> {
        self.forget_if_outdated(events);
        self.switch(parts, events);
        let result = events.import_private_log(&mut parts.fuzzer, &mut parts.state);
        parts.fuzzer.scheduler_mut().recall(&parts.state);
        self.switch(parts, events);
        result
    }

    /// Enters the subset, after drawing a new one if that is due. Returns false instead if it has no input.
    pub(super) fn enter(&mut self, parts: &mut Parts, events: &mut Events) -> Result<bool, Error> {
        let cells = self.memory.cells(0..CLAIMS);
        let has_time = cells.get_double(SPENT) < cells.get_double(LENGTH);
        if !has_time && cells.get(DRAWS_LEFT) == 0 || events.is_private_log_spoiled() {
            let number = cells.get(NUMBER).wrapping_add(1);
            let pool = subsets::pool(number, parts.state.corpus().count(), self.seeds);
            self.memory.release(0..END);
            events.clear_private_log();
            cells.set(NUMBER, number);
            cells.set(DRAWS_LEFT, subsets::draws(pool, parts.state.rand_mut().next_float()));
            cells.set_double(LENGTH, subsets::length(number));
        }
        self.forget_if_outdated(events);
        self.switch(parts, events);
        let Parts { fuzzer, executor, state } = parts;
        let pool = subsets::pool(self.number, self.corpus.count(), self.seeds);
        while let Some(left) = cells.get(DRAWS_LEFT).min(pool as u32).checked_sub(1) {
            cells.set(DRAWS_LEFT, left);
            let id = self.corpus.nth(state.rand_mut().below_or_zero(pool));
            if !self.corpus.get(id)?.borrow().metadata::<Coverage>()?.has_only_scores() {
                fuzzer.evaluate_input(state, executor, events, &self.corpus.cloned_input_for_id(id)?)?;
            }
        }
        if state.corpus().is_empty() {
            cells.set_double(SPENT, f64::INFINITY);
            self.leave(parts, events);
        }
        Ok(self.is_entered)
    }

    /// Returns to the campaign's corpus, if the worker is in the subset.
    pub(super) fn leave(&mut self, parts: &mut Parts, events: &mut Events) {
        if self.is_entered {
            self.switch(parts, events);
        }
    }

    fn forget_if_outdated(&mut self, events: &mut Events) {
        let number = self.memory.cells(0..CLAIMS).get(NUMBER);
        if std::mem::replace(&mut self.number, number) != number {
            self.corpus = InMemoryCorpus::new();
            self.imported = 0;
            self.selector = new_selector(&self.connection, &self.memory, &self.guide);
            events.forget_private_corpus();
        }
    }

    fn switch(&mut self, Parts { fuzzer, state, .. }: &mut Parts, events: &mut Events) {
        self.is_entered ^= true;
        std::mem::swap(&mut self.corpus, state.corpus_mut());
        std::mem::swap(&mut self.imported, state.imported_mut());
        std::mem::swap(&mut self.selector, fuzzer.scheduler_mut());
        fuzzer.feedback_mut().second.is_off = self.is_entered;
        events.switch_corpus();
    }
}
