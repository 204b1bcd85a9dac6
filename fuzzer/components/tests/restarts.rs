//! The scheduler, the observer and the stages carry on with a state that has been serialised and restored.

use libafl::corpus::{Corpus, CorpusId, EnableDisableCorpus, InMemoryCorpus, Testcase};
use libafl::executors::ExitKind;
use libafl::feedbacks::Feedback;
use libafl::inputs::ValueInput;
use libafl::observers::Observer;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::stages::Restartable;
use libafl::state::{HasCorpus, StdState};
use libafl_bolts::rands::StdRand;
use libafl_kraken::coverage::{EdgeFeedback, EdgeObserver, RawMap};
use libafl_kraken::scheduler::{AntColonyScheduler, Rule};
use libafl_kraken::stages::{Budget, TrimStage};

/// An input type without a length.
type Input = ValueInput<u32>;
type State = StdState<InMemoryCorpus<Input>, Input, StdRand, InMemoryCorpus<Input>>;

fn new_state() -> State {
    StdState::new(StdRand::with_seed(1), InMemoryCorpus::new(), InMemoryCorpus::new(), &mut (), &mut ())
        .unwrap()
}

fn restored(state: &State) -> State {
    postcard::from_bytes(&postcard::to_allocvec(state).unwrap()).unwrap()
}

fn add(state: &mut State, scheduler: &mut AntColonyScheduler<Input>, value: u32) -> CorpusId {
    let id = state.corpus_mut().add(Testcase::new(value.into())).unwrap();
    scheduler.on_add(state, id).unwrap();
    id
}

#[test]
fn pheromones_outlast_a_restart_and_a_replacement_and_a_removed_input_is_not_picked() {
    let mut state = new_state();
    let mut scheduler = AntColonyScheduler::new(Rule::Tuned);
    let [removed, replaced, kept] = [1, 2, 3].map(|value| add(&mut state, &mut scheduler, value));
    (0..100).for_each(|_| _ = scheduler.next(&mut state).unwrap());
    let testcase = state.corpus_mut().remove(removed).unwrap();
    scheduler.on_remove(&mut state, removed, &Some(testcase)).unwrap();
    let previous = state.corpus_mut().replace(replaced, Testcase::new(9.into())).unwrap();
    scheduler.on_replace(&mut state, replaced, &previous).unwrap();
    assert!((0..100).all(|_| scheduler.next(&mut state).unwrap() != removed));

    let mut state = restored(&state);
    let mut scheduler = AntColonyScheduler::new(Rule::Tuned);
    let fresh = add(&mut state, &mut scheduler, 4);
    assert_eq!([removed, replaced, kept, fresh].map(|id| scheduler.pheromone(id)), [0.0, 0.01, 0.01, 1.0]);
    let disabled = add(&mut state, &mut scheduler, 5);
    state.corpus_mut().disable(disabled).unwrap();
    let picks: Vec<CorpusId> = (0..100).map(|_| scheduler.next(&mut state).unwrap()).collect();
    assert!(
        !picks.contains(&removed)
            && !picks.contains(&disabled)
            && [replaced, kept, fresh].iter().all(|id| picks.contains(id))
    );
}

#[test]
fn an_observer_recalls_what_the_corpus_reaches() {
    let counters = Box::leak(Box::new([0u8; 8])).as_mut_ptr();
    let is_new = |state: &mut State, edge: usize| {
        // SAFETY: the counters are never freed, and have that many.
        let mut edges = EdgeObserver::new(vec![unsafe { RawMap::new(counters, 8) }]);
        edges.recall(state.corpus()).unwrap();
        // SAFETY: likewise.
        unsafe { *counters.add(edge) = 1 };
        edges.post_exec(state, &(), &ExitKind::Ok).unwrap();
        let observers = (edges, ());
        let input = Input::new(0);
        let is_new = EdgeFeedback.is_interesting(state, &mut (), &input, &observers, &ExitKind::Ok).unwrap();
        let mut testcase = Testcase::new(input);
        EdgeFeedback.append_metadata(state, &mut (), &observers, &mut testcase).unwrap();
        state.corpus_mut().add(testcase).unwrap();
        *state = restored(state);
        is_new
    };
    let mut state = new_state();
    assert_eq!([3, 3, 4].map(|edge| is_new(&mut state, edge)), [true, false, true]);
}

#[test]
fn a_stage_that_crashed_is_passed_over_once() {
    let mut state = new_state();
    let mut stage = TrimStage::new(Budget::new().unwrap());
    assert!(stage.should_restart(&mut state).unwrap());
    let mut state = restored(&state);
    assert!(!stage.should_restart(&mut state).unwrap());
    stage.clear_progress(&mut state).unwrap();
    assert!(stage.should_restart(&mut state).unwrap());
}
