//! Kraken's stages for inputs that are byte strings.
//!
//! | stage | known as |
//! |---|---|
//! | [`ChecksumStage`] | Redqueen's detection of checksums |
//! | [`SizeFieldStage`] | FrameShift |
//! | [`TrimStage`] | trimming |
//! | [`SolveStage`] | Redqueen, CmpLog or input-to-state replacement |
//! | [`MutationStage`] | havoc |
//!
//! The stages need an [`EdgeObserver`](crate::coverage::EdgeObserver) with its feedback, and an executor that
//! is wrapped in [`Traced`]. Each stage works alone, and with any event manager. Stages that share a
//! [`Budget`] get time according to the coverage that they find.
//!
//! Trimming and solving process each input only once, and note that in its test case. Under a launcher each
//! worker has its own test cases, so each worker processes the input once.
//!
//! ```
//! use libafl_bolts::tuples::tuple_list;
//! use libafl_kraken::stages::*;
//!
//! let budget = Budget::new()?;
//! let stages = tuple_list!(
//!     TrimStage::new(budget.clone()),
//!     SolveStage::new(budget.clone()),
//!     MutationStage::new(Tokens::default(), budget)?,
//! );
//! # Ok::<(), libafl::Error>(())
//! ```

mod added;
mod bounds;
mod budget;
mod checksum_search;
mod checksums;
#[doc(hidden)]
pub mod claims;
mod deferred_checks;
mod flakiness;
mod libafl_metadata;
mod mutation;
mod options;
mod patches;
mod records;
mod runner;
mod size_search;
mod slow_parents;
mod solve;
mod traced;
mod trim;

use bounds::StageState;
pub use budget::Budget;
pub use checksum_search::ChecksumStage;
use libafl::{Error, HasMetadata};
pub use mutation::MutationStage;
use runner::StageFuzzer;
use serde::{Deserialize, Serialize};
pub use size_search::SizeFieldStage;
pub use solve::SolveStage;
pub use traced::Traced;
pub use trim::TrimStage;

#[doc(hidden)]
pub use self::{
    added::{AddedStage, BoxedStage, Repetition},
    bounds::{Exchange, Instrumented},
    deferred_checks::DeferredChecks,
    libafl_metadata::provide_tokens,
    options::OptionStage,
    records::Records,
    runner::StageRunner,
    slow_parents::SlowParents,
};
pub use crate::mutators::{HavocMutator, Tokens};

/// The names of the stages that every worker has, in the order of its round.
#[doc(hidden)]
pub const NAMES: [&str; 5] = ["checksums", "sizes", "trim", "solve", "mutate"];

/// State metadata that is present while a stage runs. In a restored state it shows that the stage ended in a
/// crash.
#[derive(Debug, Serialize, Deserialize)]
struct StageInProgress;

libafl_bolts::impl_serdeany!(StageInProgress);

/// Makes a LibAFL stage of each type that has a `budget` and a method `work`.
macro_rules! stages {
    ($($stage:ty),*) => {$(
        impl<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>>
            libafl::stages::Stage<E, EM, S, Z> for $stage
        {
            fn perform(&mut self, fuzzer: &mut Z, executor: &mut E, state: &mut S, manager: &mut EM) -> Result<(), Error> {
                let mut runner = StageRunner::<(E, EM, S, Z)>::new(fuzzer, executor, state, manager);
                self.work(&mut runner).map(|()| self.budget.spend(runner.total))
            }
        }

        // A stage that has crashed is skipped for the rest of that round only.
        impl<S: HasMetadata> libafl::stages::Restartable<S> for $stage {
            fn should_restart(&mut self, state: &mut S) -> Result<bool, Error> {
                let has_crashed = state.has_metadata::<StageInProgress>();
                state.add_metadata(StageInProgress);
                Ok(!has_crashed)
            }

            fn clear_progress(&mut self, state: &mut S) -> Result<(), Error> {
                drop(state.remove_metadata::<StageInProgress>());
                Ok(())
            }
        }
    )*};
}

stages!(ChecksumStage, SizeFieldStage, TrimStage, SolveStage, MutationStage, OptionStage);
