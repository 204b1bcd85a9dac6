//! The builder with which a user adds to the worker.

use super::stages::{BoxedStage, boxed};
use libafl::feedbacks::Feedback;
use libafl::inputs::BytesInput;
use libafl::mutators::Mutator;
use libafl::stages::{Restartable, Stage, StdMutationalStage};

use super::added::BoxedFeedback;
use super::{Events, Executor, Fuzzer, Observers, State};

/// Kraken's whole campaign, with LibAFL parts of your own. Hand it to `kraken_runtime::engine!`.
///
/// The parts are made once for each worker. Each life of the worker starts from a copy of them as they were then.
///
/// ```
/// use kraken_campaign::Campaign;
/// use libafl::feedbacks::ConstFeedback;
/// use libafl::mutators::BytesSwapMutator;
///
/// let campaign = Campaign::new().mutator(BytesSwapMutator::new()).feedback(ConstFeedback::False);
/// ```
#[derive(Default)]
pub struct Campaign {
    pub(super) stages: Vec<BoxedStage>,
    pub(super) feedbacks: Vec<BoxedFeedback>,
}

impl std::fmt::Debug for Campaign {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Campaign").finish_non_exhaustive()
    }
}

impl Campaign {
    /// The campaign that `kraken-cc` links by default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `stage` on each picked input, after Kraken's own. A round of those takes about a millisecond, or as long
    /// as 48 executions. The report counts all added stages as the strategy `added`.
    pub fn stage(
        mut self,
        stage: impl Stage<Executor, Events, State, Fuzzer> + Restartable<State> + 'static,
    ) -> Self {
        self.stages.push(boxed(stage));
        self
    }

    /// Adds a stage that runs children which `mutator` makes of each picked input.
    pub fn mutator(self, mutator: impl Mutator<BytesInput, State> + 'static) -> Self {
        const CHILDREN: std::num::NonZeroUsize = std::num::NonZeroUsize::new(32).unwrap();
        self.stage(StdMutationalStage::with_max_iterations(mutator, CHILDREN))
    }

    /// Also keeps, shares and saves the inputs that `feedback` finds interesting, and does not trim them.
    ///
    /// It should take an input as seen in `append_metadata`. So that it knows what other workers and earlier lives
    /// have kept, each life then runs every input of the corpus once. That makes a restart slower.
    /// Metadata that it adds is lost if the input is trimmed.
    pub fn feedback(
        mut self,
        feedback: impl Feedback<Events, BytesInput, Observers, State> + 'static,
    ) -> Self {
        self.feedbacks.push(Box::new(feedback));
        self
    }
}
