//! Running inputs on behalf of a stage, and counting what that cost and brought.

use std::borrow::Cow;

use kraken_policy::bandit::ArmStats;
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::executors::{ExitKind, HasObservers};
use libafl::inputs::BytesInput;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, ExecutesInput, ExecutionProcessor, HasMetadata, HasScheduler};
use libafl_bolts::rands::{Rand, StdRand};

use super::bounds::{Exchange, Instrumented, StageState};
use super::budget::StageBudget;
use crate::arguments::{join, split};
use crate::coverage::Coverage;
use crate::mutators::size_fields::SizeFields;

/// What the fuzzer itself spends on an execution, in the observer's units.
pub(super) const OVERHEAD: f64 = 300.0;
/// The reward for an input with new hit counts only, where a new edge earns 1. So does an input that an added feedback wants.
const HIT_COUNT_REWARD: f64 = 0.2;
/// The most times that an input is run again after a repair. Three nested checksums need six.
const MAX_REPAIRS: usize = 7;
/// A stage stops watching the checksums if none of its first so many inputs has needed a repair, since that slows the target.
const MAX_NEEDLESS_WATCHES: u32 = 8;

/// What the stages need of a fuzzer.
pub trait StageFuzzer<E: Instrumented, EM, S>:
    ExecutesInput<E, EM, BytesInput, S>
    + ExecutionProcessor<EM, BytesInput, E::Observers, S>
    + HasScheduler<BytesInput, S, Scheduler: RemovableScheduler<BytesInput, S>>
{
}

impl<E: Instrumented, EM, S, Z> StageFuzzer<E, EM, S> for Z where
    Z: ExecutesInput<E, EM, BytesInput, S>
        + ExecutionProcessor<EM, BytesInput, E::Observers, S>
        + HasScheduler<BytesInput, S, Scheduler: RemovableScheduler<BytesInput, S>>
{
}

/// The types of the four values that LibAFL gives a stage, as one type parameter.
pub trait Setup {
    type Executor: Instrumented + Exchange<Self::Events, Self::State, Self::Fuzzer>;
    type Events;
    type State: StageState;
    type Fuzzer: StageFuzzer<Self::Executor, Self::Events, Self::State>;
}

impl<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>> Setup
    for (E, EM, S, Z)
{
    type Executor = E;
    type Events = EM;
    type State = S;
    type Fuzzer = Z;
}

/// The input that the scheduler picked.
pub(super) struct Parent {
    pub id: CorpusId,
    pub input: BytesInput,
    pub coverage: Coverage,
    pub fields: SizeFields,
}

impl Parent {
    pub(super) fn of(state: &impl StageState) -> Result<Self, Error> {
        let id =
            state.current_corpus_id()?.ok_or_else(|| Error::illegal_state("no input has been picked"))?;
        let input = state.corpus().cloned_input_for_id(id)?;
        let coverage = state.corpus().get(id)?.borrow().metadata_map().get().cloned().unwrap_or_default();
        let fields = state.corpus().get(id)?.borrow().metadata_map().get().cloned().unwrap_or_default();
        Ok(Self { id, input, coverage, fields })
    }
}

/// Every execution goes through the fuzzer, so a find is kept whichever stage came upon it.
pub struct StageRunner<'a, T: Setup> {
    pub(super) fuzzer: &'a mut T::Fuzzer,
    pub(super) executor: &'a mut T::Executor,
    pub(super) state: &'a mut T::State,
    pub(super) manager: &'a mut T::Events,
    pub(super) total: ArmStats,
    /// The cost at which the stage should give way.
    pub(super) slice: f64,
    /// How the last execution ended. Some executors return from a crash.
    exit: ExitKind,
    /// Whether an input with a wrong checksum is repaired and run again.
    pub(super) repairs: bool,
    /// How many more inputs are watched for wrong checksums, unless one has needed a repair.
    watches_left: Option<u32>,
    /// The last input as it was in the end, if it was repaired.
    repaired: Option<BytesInput>,
    /// The latest input that has joined the corpus.
    pub(super) kept: Option<CorpusId>,
    /// The lines of the [arguments](crate::arguments) that each input is run and kept with. They are the parent's at first.
    pub(super) arguments: String,
}

impl<'a, T: Setup> StageRunner<'a, T> {
    /// Starts an account for one stage.
    pub fn new(
        fuzzer: &'a mut T::Fuzzer,
        executor: &'a mut T::Executor,
        state: &'a mut T::State,
        manager: &'a mut T::Events,
    ) -> Self {
        let parent = executor.records().has_arguments.then(|| Parent::of(state).ok()).flatten();
        Self {
            arguments: parent.map(|parent| split(parent.input.as_ref()).1.into()).unwrap_or_default(),
            repairs: !executor.records().checksums.is_empty(),
            watches_left: Some(MAX_NEEDLESS_WATCHES),
            repaired: None,
            kept: None,
            fuzzer,
            executor,
            state,
            manager,
            total: ArmStats::default(),
            slice: f64::INFINITY,
            exit: ExitKind::Ok,
        }
    }

    /// Returns `input` without its arguments.
    pub(super) fn file_of<'i>(&self, input: &'i [u8]) -> &'i [u8] {
        if self.executor.records().has_arguments { split(input).0 } else { input }
    }

    /// Returns the picked input, without its arguments.
    pub(super) fn parent(&self) -> Result<Parent, Error> {
        let mut parent = Parent::of(self.state)?;
        let len = self.file_of(parent.input.as_ref()).len();
        parent.input.as_mut().truncate(len);
        Ok(parent)
    }

    /// Returns `file` with the present arguments.
    #[inline]
    fn whole<'i>(&self, file: &'i BytesInput) -> Cow<'i, BytesInput> {
        if self.arguments.is_empty() {
            Cow::Borrowed(file)
        } else {
            Cow::Owned(join(file.as_ref(), &self.arguments).into())
        }
    }

    /// Returns the picked input, and limits the work on it to a slice of `budget`.
    pub(super) fn begin(&mut self, budget: &StageBudget) -> Result<Parent, Error> {
        self.parent().inspect(|parent| self.slice = budget.slice(parent.coverage.cost))
    }

    /// Whether the stage may go on with this input.
    pub(super) fn has_time(&self) -> bool {
        self.total.cost < self.slice
    }

    #[inline(always)]
    pub(super) fn run(&mut self, input: &BytesInput) -> Result<ArmStats, Error> {
        if self.repairs && self.watches_left != Some(0) {
            self.run_with_repairs(input, false)
        } else {
            self.run_once(input)
        }
    }

    /// Runs `input`, and then repaired copies until no checksum fails. Repairing an inner one spoils the outer one again.
    #[inline(never)]
    fn run_with_repairs(&mut self, input: &BytesInput, is_traced: bool) -> Result<ArmStats, Error> {
        let mut rand = StdRand::with_seed(self.state.rand_mut().next());
        let mut outcome = ArmStats::default();
        let mut repaired = None;
        for repairs_left in (0..=MAX_REPAIRS).rev() {
            let latest = repaired.as_ref().unwrap_or(input);
            if is_traced {
                self.executor.records_mut().is_next_traced = true
            } else {
                self.executor.records_mut().checksums.is_armed = true
            }
            outcome = outcome + self.run_once(latest)?;
            let checksums = &self.executor.records().checksums;
            let log = if is_traced { self.executor.comparisons() } else { &checksums.log };
            match checksums.repair(latest.as_ref(), log, &mut rand).filter(|_| repairs_left > 0) {
                Some(bytes) => repaired = Some(bytes.into()),
                None => break,
            }
        }
        self.watches_left =
            self.watches_left.filter(|_| repaired.is_none()).map(|left| left.saturating_sub(1));
        self.repaired = repaired;
        Ok(outcome)
    }

    /// Returns what ran in the end, when `input` was run last.
    pub(super) fn last_input<'i>(&'i self, input: &'i BytesInput) -> &'i BytesInput {
        self.repaired.as_ref().unwrap_or(input)
    }

    #[inline(always)]
    fn run_once(&mut self, input: &BytesInput) -> Result<ArmStats, Error> {
        T::Executor::import(self.manager, self.fuzzer, self.state)?;
        let exit = self.execute(input)?;
        let kept = if self.executor.edges().is_novel && exit == ExitKind::Ok {
            self.check_and_offer(input, exit)?
        } else {
            self.offer(input, exit)?
        };
        self.kept = kept.or(self.kept);
        let reward = kept.map_or(Ok(0.0), |id| reward_for(self.state, id))?;
        let outcome = ArmStats { pulls: 1.0, cost: self.executor.edges().cost as f64 + OVERHEAD, reward };
        self.total = self.total + outcome;
        Ok(outcome)
    }

    #[inline]
    pub(super) fn execute(&mut self, input: &BytesInput) -> Result<ExitKind, Error> {
        self.execute_whole(&self.whole(input))
    }

    /// Executes an `input` that has its own arguments, if any.
    #[inline]
    pub(super) fn execute_whole(&mut self, input: &BytesInput) -> Result<ExitKind, Error> {
        self.exit = self.fuzzer.execute_input(self.state, self.executor, self.manager, input)?;
        Ok(self.exit)
    }

    /// Lets the feedbacks judge the last execution, which was of `input`.
    #[inline]
    pub(super) fn offer(&mut self, input: &BytesInput, exit: ExitKind) -> Result<Option<CorpusId>, Error> {
        let input = &*self.whole(input);
        let observers = self.executor.observers();
        self.fuzzer.scheduler_mut().on_evaluation(self.state, input, &*observers)?;
        Ok(self.fuzzer.evaluate_execution(self.state, self.manager, input, &*observers, &exit, true)?.1)
    }

    pub(super) fn trace(&mut self, input: &BytesInput) -> Result<ArmStats, Error> {
        if self.repairs {
            return self.run_with_repairs(input, true);
        }
        self.executor.records_mut().is_next_traced = true;
        self.run_once(input)
    }

    /// Whether the last execution had all the features for which `parent` was kept.
    #[inline]
    pub(super) fn matched(&self, parent: &Parent) -> bool {
        self.exit == ExitKind::Ok
            && !parent.coverage.novel.is_empty()
            && parent.coverage.novel.iter().all(|feature| self.executor.edges().has(feature))
    }

    /// Puts `shorter`, which has these `fields`, in the place of `parent`, if it proves to match it once more.
    pub(super) fn replace(
        &mut self,
        parent: &Parent,
        shorter: BytesInput,
        fields: SizeFields,
    ) -> Result<(), Error> {
        if self.run(&shorter)?.reward > 0.0 || !self.matched(parent) {
            return Ok(());
        }
        let edges = self.executor.edges();
        let coverage =
            Coverage { features: edges.features().collect(), cost: edges.cost, ..parent.coverage.clone() };
        let mut testcase = Testcase::new(self.whole(self.last_input(&shorter)).into_owned());
        if T::Executor::IS_ALONE {
            let old = self.state.corpus().get(parent.id)?.borrow();
            testcase.metadata_map_mut().clone_from(old.metadata_map());
            *testcase.exec_time_mut() = *old.exec_time();
        }
        testcase.add_metadata(coverage);
        testcase.add_metadata(fields);
        testcase.add_metadata(self.executor.regions());
        let previous = self.state.corpus_mut().replace(parent.id, testcase)?;
        self.fuzzer.scheduler_mut().on_replace(self.state, parent.id, &previous)?;
        T::Executor::announce_replacement(self.manager, self.state, parent.id)
    }
}

/// What a stage earns for the new input `id`.
#[cold]
pub(super) fn reward_for(state: &impl StageState, id: CorpusId) -> Result<f64, Error> {
    let testcase = state.corpus().get(id)?.borrow();
    let is_major =
        testcase.metadata_map().get::<Coverage>().is_some_and(|coverage| !coverage.has_only_new_hit_counts());
    Ok(if is_major { 1.0 } else { HIT_COUNT_REWARD })
}
