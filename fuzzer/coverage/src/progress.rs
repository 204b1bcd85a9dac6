//! How long work tells the user how far it has got.

/// Shows the progress of one piece of work, until it is dropped.
pub trait Progress {
    /// Says that `done` of the items are finished.
    fn set(&mut self, done: usize);
}

/// Starts to show the progress of work on `total` items. `what` names them, as in "inputs measured".
pub type StartProgress = fn(what: &'static str, total: usize) -> Box<dyn Progress>;
