//! The builder with which a user adds to the worker.

use std::num::NonZeroUsize;
use std::rc::Rc;

use libafl::feedbacks::Feedback;
use libafl::inputs::BytesInput;
use libafl::mutators::Mutator;
use libafl::observers::Observer;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::stages::{Restartable, Stage, StdMutationalStage};
use libafl_kraken::coverage::EdgeObserver;
use libafl_kraken::stages::Repetition;

use super::added::feedbacks::BoxedFeedback;
use super::added::observer::{AddedObserver, connect};
use super::added::scheduler::MakeScheduler;
use super::stages::{BoxedStage, boxed};
use super::{Events, Executor, Fuzzer, Observers, State};

/// Kraken's whole campaign, with LibAFL parts of your own. Hand it to `kraken_runtime::engine!`.
///
/// The parts are made once for each worker. When the target fails, the worker goes on with a copy of them as they
/// were then.
///
/// ```
/// use kraken_campaign::Campaign;
/// use libafl::feedbacks::ConstFeedback;
/// use libafl::mutators::BytesSwapMutator;
///
/// let campaign = Campaign::new().mutator(BytesSwapMutator::new()).feedback(ConstFeedback::False);
/// ```
#[derive(Default, derive_more::Debug)]
#[debug("Campaign {{ .. }}")]
pub struct Campaign {
    pub(super) stages: Vec<(BoxedStage, Repetition)>,
    pub(super) observers: Vec<Rc<dyn AddedObserver>>,
    pub(super) scheduler: Option<MakeScheduler>,
    pub(super) feedbacks: Vec<BoxedFeedback>,
}

impl Campaign {
    /// The campaign that `kraken-cc` links by default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `stage` once on a picked input, after Kraken's own stages.
    ///
    /// All stages share the time by what each finds, and `stage` is skipped while it has had more than its share. Its
    /// new inputs get the same flakiness check as Kraken's. The status counts all added stages as `added`.
    ///
    /// The state has the dictionary in LibAFL's `Tokens`, and the picked input's comparisons in its
    /// `CmpValuesMetadata`.
    pub fn stage(
        mut self,
        stage: impl Stage<Executor, Events, State, Fuzzer> + Restartable<State> + 'static,
    ) -> Self {
        self.stages.push((boxed(stage), Repetition::Once));
        self
    }

    /// Adds a [stage](Self::stage) that runs as many children of the picked input as its share of the time allows.
    /// `mutator` makes them.
    pub fn mutator(mut self, mutator: impl Mutator<BytesInput, State> + 'static) -> Self {
        /// The budget is consulted again after this many children at most.
        const CHILDREN: NonZeroUsize = NonZeroUsize::new(32).unwrap();
        self.stages
            .push((boxed(StdMutationalStage::with_max_iterations(mutator, CHILDREN)), Repetition::ForARound));
        self
    }

    /// Also keeps, shares and saves the inputs that `feedback` finds interesting, and does not trim them.
    ///
    /// It should take an input as seen in `append_metadata`. Each fuzz process shows it every input of the corpus once,
    /// so that it knows what others have kept. That makes a restart slower. Metadata that it adds is lost if the
    /// input is trimmed.
    ///
    /// It sees Kraken's [`Observers`]. A feedback that needs another observer is added with [`Self::observer`].
    pub fn feedback(
        mut self,
        feedback: impl Feedback<Events, BytesInput, Observers, State> + 'static,
    ) -> Self {
        self.feedbacks.push(Box::new(feedback));
        self
    }

    /// Runs `observer` around each execution, and adds the [feedback](Self::feedback) that `make_feedback` makes for it.
    ///
    /// Only that feedback sees the observer. For an observer that needs no feedback, pass `|_| ()`.
    ///
    /// ```
    /// use kraken_campaign::Campaign;
    /// use libafl::feedbacks::MaxMapFeedback;
    /// use libafl::observers::StdMapObserver;
    ///
    /// let map = StdMapObserver::owned("levels", vec![0u8; 16]);
    /// let campaign = Campaign::new().observer(map, MaxMapFeedback::new);
    /// ```
    pub fn observer<O, F>(mut self, observer: O, make_feedback: impl FnOnce(&O) -> F) -> Self
    where
        O: Observer<BytesInput, State> + 'static,
        F: Feedback<Events, BytesInput, (O, ()), State> + 'static,
    {
        let feedback = make_feedback(&observer);
        let (observer, feedback) = connect(observer, feedback);
        self.observers.push(observer);
        self.feedbacks.push(feedback);
        self
    }

    /// Picks inputs with the scheduler that `make` returns, in the place of the ant colony.
    ///
    /// Each pick is fuzzed for 16 rounds. Test cases have the times and the edges that LibAFL's schedulers expect.
    /// `--selection paper` and `--selection standard` still choose those schedulers.
    ///
    /// ```
    /// use kraken_campaign::Campaign;
    /// use libafl::schedulers::StdWeightedScheduler;
    ///
    /// let campaign = Campaign::new().scheduler(|state, edges| StdWeightedScheduler::new(state, edges));
    /// ```
    pub fn scheduler<CS>(mut self, make: impl FnOnce(&mut State, &EdgeObserver) -> CS + 'static) -> Self
    where
        CS: Scheduler<BytesInput, State> + RemovableScheduler<BytesInput, State> + 'static,
    {
        self.scheduler = Some(Box::new(|state, edges| Box::new(make(state, edges))));
        self
    }
}
