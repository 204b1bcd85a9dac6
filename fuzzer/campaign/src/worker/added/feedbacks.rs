//! Runs the feedbacks that a user has added.

use std::borrow::Cow;

use kraken_os::shm::SharedCells;
use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::inputs::BytesInput;
use libafl::{Error, HasMetadata};
use libafl_bolts::Named;
use libafl_kraken::coverage::Coverage;
use libafl_kraken::limits::MAX_NEW_INPUTS;

use crate::worker::{Events, Observers, State};

pub(in crate::worker) type BoxedFeedback = Box<dyn Feedback<Events, BytesInput, Observers, State>>;

/// Combines the user's feedbacks into one, which runs after Kraken's.
pub struct AddedFeedbacks {
    pub(super) feedbacks: Vec<BoxedFeedback>,
    /// Whether they are passed over, because the worker is in its subset, whose inputs the campaign does not keep.
    pub(in crate::worker) is_off: bool,
    /// Whether any wanted the last execution's input.
    is_wanted: bool,
    /// How many inputs of the corpus they have been shown in this fuzz process.
    pub(super) shown: usize,
    /// A cell for each serial number, which is set while that input runs. If the input fails, the cell stays set, and
    /// later fuzz processes skip it.
    pub(super) underway: SharedCells,
}

impl AddedFeedbacks {
    pub(in crate::worker) fn new(feedbacks: Vec<BoxedFeedback>) -> Result<Self, Error> {
        Ok(Self {
            feedbacks,
            is_off: false,
            is_wanted: false,
            shown: 0,
            underway: SharedCells::new(MAX_NEW_INPUTS)?,
        })
    }
}

impl StateInitializer<State> for AddedFeedbacks {
    fn init_state(&mut self, state: &mut State) -> Result<(), Error> {
        self.feedbacks.iter_mut().try_for_each(|feedback| feedback.init_state(state))
    }
}

impl Feedback<Events, BytesInput, Observers, State> for AddedFeedbacks {
    #[inline]
    fn is_interesting(
        &mut self,
        state: &mut State,
        events: &mut Events,
        input: &BytesInput,
        observers: &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        self.is_wanted = false;
        for feedback in self.feedbacks.iter_mut().filter(|_| !self.is_off) {
            self.is_wanted |= feedback.is_interesting(state, events, input, observers, exit)?;
        }
        Ok(self.is_wanted)
    }

    fn append_metadata(
        &mut self,
        state: &mut State,
        events: &mut Events,
        observers: &Observers,
        testcase: &mut Testcase<BytesInput>,
    ) -> Result<(), Error> {
        if let Some(coverage) = testcase.metadata_map_mut().get_mut::<Coverage>() {
            coverage.is_pinned = self.is_wanted;
        }
        self.feedbacks
            .iter_mut()
            .filter(|_| !self.is_off)
            .try_for_each(|feedback| feedback.append_metadata(state, events, observers, testcase))
    }
}

impl Named for AddedFeedbacks {
    fn name(&self) -> &Cow<'static, str> {
        &Cow::Borrowed("added")
    }
}
