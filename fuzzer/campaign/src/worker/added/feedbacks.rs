//! Runs the feedbacks that a user has added.

use std::borrow::Cow;

use kraken_os::shm::SharedCells;
use libafl::corpus::{Corpus, Testcase};
use libafl::executors::{ExitKind, HasObservers};
use libafl::feedbacks::{Feedback, MapIndexesMetadata, StateInitializer};
use libafl::inputs::BytesInput;
use libafl::state::HasCorpus;
use libafl::{Error, ExecutesInput, HasFeedback, HasMetadata};
use libafl_bolts::Named;
use libafl_kraken::coverage::Coverage;
use libafl_kraken::limits::MAX_NEW_INPUTS;

use crate::worker::{Events, Executor, Fuzzer, Observers, State};

pub(in crate::worker) type BoxedFeedback = Box<dyn Feedback<Events, BytesInput, Observers, State>>;

/// Combines the user's feedbacks into one, which runs after Kraken's.
pub struct AddedFeedbacks {
    feedbacks: Vec<BoxedFeedback>,
    /// Whether they are passed over, because the worker is in its subset, whose inputs the campaign does not keep.
    pub(in crate::worker) is_off: bool,
    /// Whether any wanted the last execution's input.
    is_wanted: bool,
    /// How many inputs of the corpus they have been shown in this fuzz process.
    shown: usize,
    /// A cell for each serial number, which is set while that input runs. If the input fails, the cell stays set, and
    /// later fuzz processes skip it.
    underway: SharedCells,
}

impl AddedFeedbacks {
    pub(in crate::worker) fn new(feedbacks: Vec<BoxedFeedback>) -> Result<Self, Error> {
        let underway = SharedCells::new(MAX_NEW_INPUTS)?;
        Ok(Self { feedbacks, is_off: false, is_wanted: false, shown: 0, underway })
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

/// Runs each input that has joined the corpus, and shows it to the added feedbacks. An input from another worker comes
/// with its edges only, which tell them nothing.
pub(in crate::worker) fn show_new_inputs(
    fuzzer: &mut Fuzzer,
    executor: &mut Executor,
    state: &mut State,
    events: &mut Events,
) -> Result<(), Error> {
    fn of(fuzzer: &mut Fuzzer) -> &mut AddedFeedbacks {
        &mut fuzzer.feedback_mut().second
    }
    while !of(fuzzer).feedbacks.is_empty() && of(fuzzer).shown < state.corpus().count() {
        let id = state.corpus().nth(of(fuzzer).shown);
        of(fuzzer).shown += 1;
        let serial = state.corpus().get(id)?.borrow().metadata::<Coverage>()?.serial;
        let Some(serial) = serial.map(|serial| serial as usize) else { continue };
        if !of(fuzzer).underway.claim(serial, 1) {
            continue;
        }
        let input = state.corpus().cloned_input_for_id(id)?;
        let exit = fuzzer.execute_input(state, executor, events, &input);
        let added = of(fuzzer);
        let observers = executor.observers();
        added.underway.set(serial, 0);
        added.is_interesting(state, events, &input, &observers, &exit?)?;
        // The corpus cannot lend its test case while they have the state.
        let swap = |state: &State, testcase: &mut Testcase<BytesInput>| {
            let own = state.corpus().get(id);
            own.map(|own| std::mem::swap(own.borrow_mut().metadata_map_mut(), testcase.metadata_map_mut()))
        };
        let mut testcase = Testcase::new(input);
        swap(state, &mut testcase)?;
        // A map feedback that tracks indices refuses a test case that has some already.
        let indices = testcase.metadata_map_mut().remove::<MapIndexesMetadata>();
        for feedback in &mut added.feedbacks {
            feedback.append_metadata(state, events, &observers, &mut testcase)?;
        }
        if let Some(indices) = indices {
            testcase.add_metadata(*indices);
        }
        swap(state, &mut testcase)?;
    }
    Ok(())
}
