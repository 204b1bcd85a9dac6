//! The ways in which a worker makes inputs, each with its own account.

use libafl::Error;
use libafl::stages::{Restartable, Stage};
use libafl_kraken::launcher::worker::connection::ManagerConnection;

/// In the order of their numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    Mutate,
    Solve,
    Climb,
    Sweep,
    Trim,
    Added,
}

/// Each strategy's name, and what it does.
pub const STRATEGIES: [(&str, &str); 6] = [
    ("mutate", "random changes, splices and tokens"),
    ("solve", "puts compared values into the input"),
    ("climb", "steers a computed value towards a constant"),
    ("sweep", "tries every value of a byte"),
    ("trim", "shortens inputs, so that the others run faster"),
    ("added", "the stages of an engine of your own"),
];

/// A stage whose cost and finds count for a strategy.
#[derive(Debug)]
pub(super) struct Credited<T>(pub T, pub Strategy, pub ManagerConnection);

impl<T: Stage<E, EM, S, Z>, E, EM, S, Z> Stage<E, EM, S, Z> for Credited<T> {
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        events: &mut EM,
    ) -> Result<(), Error> {
        self.2.credit(self.1 as usize, || self.0.perform(fuzzer, executor, state, events))
    }
}

impl<T: Restartable<S>, S> Restartable<S> for Credited<T> {
    fn should_restart(&mut self, state: &mut S) -> Result<bool, Error> {
        self.0.should_restart(state)
    }

    fn clear_progress(&mut self, state: &mut S) -> Result<(), Error> {
        self.0.clear_progress(state)
    }
}
