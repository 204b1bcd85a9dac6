//! Kraken's ways of making inputs from bytes, as LibAFL stages.
//!
//! They need an [`EdgeObserver`](crate::coverage::EdgeObserver) with its feedback, and the executor wrapped in
//! [`Traced`]. Any of them works alone, and with any event manager. Those that share a [`Budget`] get time by the
//! coverage that they find. What is done once for an input is noted in its test case, so under a launcher each
//! worker does it.
//!
//! ```
//! use libafl_bolts::tuples::tuple_list;
//! use libafl_kraken::stages::*;
//!
//! let budget = Budget::new()?;
//! let stages = tuple_list!(
//!     TrimStage::new(budget.clone()),
//!     SolveStage::new(budget.clone()),
//!     ClimbStage::new(budget.clone()),
//!     SweepStage::new(budget.clone()),
//!     MutationStage::new(Tokens::default(), budget)?,
//! );
//! # Ok::<(), libafl::Error>(())
//! ```

#[doc(hidden)]
pub mod added;
#[doc(hidden)]
pub mod bounds;
#[doc(hidden)]
pub mod budget;
mod claims;
mod climb;
#[doc(hidden)]
pub mod deferred_checks;
mod descent;
#[doc(hidden)]
pub mod libafl_metadata;
mod mutation;
mod patches;
mod solve;
mod sweep;
mod traced;
mod trials;
mod trim;
mod vetting;

pub use budget::Budget;
pub use climb::ClimbStage;
use libafl::{Error, HasMetadata};
pub use mutation::MutationStage;
use serde::{Deserialize, Serialize};
pub use solve::SolveStage;
pub use sweep::SweepStage;
pub use traced::Traced;
pub use trim::TrimStage;

pub use crate::mutators::Tokens;

/// State metadata while a stage runs. In a restored state it shows that the stage ended in a crash.
#[derive(Debug, Serialize, Deserialize)]
struct Underway;

libafl_bolts::impl_serdeany!(Underway);

/// A stage that has crashed is passed over for the rest of that round, and no longer.
macro_rules! restartable {
    ($($stage:ty),*) => {$(
        impl<S: HasMetadata> libafl::stages::Restartable<S> for $stage {
            fn should_restart(&mut self, state: &mut S) -> Result<bool, Error> {
                let has_crashed = state.has_metadata::<Underway>();
                state.add_metadata(Underway);
                Ok(!has_crashed)
            }

            fn clear_progress(&mut self, state: &mut S) -> Result<(), Error> {
                drop(state.remove_metadata::<Underway>());
                Ok(())
            }
        }
    )*};
}

restartable!(TrimStage, SolveStage, ClimbStage, SweepStage, MutationStage);
