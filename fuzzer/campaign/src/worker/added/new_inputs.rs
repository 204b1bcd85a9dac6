//! Shows the added feedbacks the inputs that other workers have found.

use libafl::corpus::{Corpus, Testcase};
use libafl::executors::HasObservers;
use libafl::feedbacks::{Feedback, MapIndexesMetadata};
use libafl::inputs::BytesInput;
use libafl::state::HasCorpus;
use libafl::{Error, ExecutesInput, HasFeedback, HasMetadata};
use libafl_kraken::coverage::Coverage;

use super::feedbacks::AddedFeedbacks;
use crate::worker::{Events, Executor, Fuzzer, State};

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
