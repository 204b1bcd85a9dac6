//! Runs an observer that a user has added, and the feedback that reads it.
//!
//! The type of a worker's [`Observers`] is fixed. So an added observer is kept apart from them, and the executor
//! shares it with its feedback.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use libafl::Error;
use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::inputs::BytesInput;
use libafl::observers::Observer;
use libafl_bolts::Named;

use super::feedbacks::BoxedFeedback;
use crate::worker::{Events, Observers, State};

/// What the executor needs of an added observer.
pub(in crate::worker) trait AddedObserver {
    fn pre_exec(&self, state: &mut State, input: &BytesInput) -> Result<(), Error>;

    /// `is_accepted` is false if the harness wants `input` kept out of the corpus.
    fn post_exec(&self, state: &mut State, input: &BytesInput, is_accepted: bool) -> Result<(), Error>;
}

struct Observed<O> {
    /// The observer, as the list that a feedback takes.
    observers: (O, ()),
    is_accepted: bool,
}

impl<O: Observer<BytesInput, State>> AddedObserver for RefCell<Observed<O>> {
    fn pre_exec(&self, state: &mut State, input: &BytesInput) -> Result<(), Error> {
        self.borrow_mut().observers.0.pre_exec(state, input)
    }

    fn post_exec(&self, state: &mut State, input: &BytesInput, is_accepted: bool) -> Result<(), Error> {
        let mut observed = self.borrow_mut();
        observed.is_accepted = is_accepted;
        observed.observers.0.post_exec(state, input, &ExitKind::Ok)
    }
}

/// Gives a feedback its own observer in the place of the worker's.
struct ObserverFeedback<O, F> {
    observed: Rc<RefCell<Observed<O>>>,
    feedback: F,
}

/// Connects `observer` with `feedback`. Returns the executor's part and the fuzzer's.
pub(in crate::worker) fn connect<O, F>(observer: O, feedback: F) -> (Rc<dyn AddedObserver>, BoxedFeedback)
where
    O: Observer<BytesInput, State> + 'static,
    F: Feedback<Events, BytesInput, (O, ()), State> + 'static,
{
    let observed = Rc::new(RefCell::new(Observed { observers: (observer, ()), is_accepted: true }));
    (observed.clone(), Box::new(ObserverFeedback { observed, feedback }))
}

impl<O, F: StateInitializer<State>> StateInitializer<State> for ObserverFeedback<O, F> {
    fn init_state(&mut self, state: &mut State) -> Result<(), Error> {
        self.feedback.init_state(state)
    }
}

impl<O, F: Feedback<Events, BytesInput, (O, ()), State>> Feedback<Events, BytesInput, Observers, State>
    for ObserverFeedback<O, F>
{
    fn is_interesting(
        &mut self,
        state: &mut State,
        events: &mut Events,
        input: &BytesInput,
        _: &Observers,
        exit: &ExitKind,
    ) -> Result<bool, Error> {
        let observed = self.observed.borrow();
        Ok(observed.is_accepted
            && self.feedback.is_interesting(state, events, input, &observed.observers, exit)?)
    }

    fn append_metadata(
        &mut self,
        state: &mut State,
        events: &mut Events,
        _: &Observers,
        testcase: &mut Testcase<BytesInput>,
    ) -> Result<(), Error> {
        self.feedback.append_metadata(state, events, &self.observed.borrow().observers, testcase)
    }
}

impl<O, F: Named> Named for ObserverFeedback<O, F> {
    fn name(&self) -> &Cow<'static, str> {
        self.feedback.name()
    }
}
