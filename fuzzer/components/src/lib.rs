#![doc = include_str!("../README.md")]

mod clock;
mod comparisons;
pub mod coverage;
pub mod instrumentation;
pub mod launcher;
mod limits;
mod mutators;
mod process;
pub mod scheduler;
mod shared;
pub mod stages;
mod tally;

use shared::Cells;

/// What Kraken's own manager and worker need beyond the API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::clock::*;
    pub use crate::comparisons::{ComparisonLog, Operands};
    pub use crate::coverage::internal::*;
    pub use crate::instrumentation::internal::*;
    pub use crate::launcher::internal::*;
    pub use crate::limits::*;
    pub use crate::mutators::{Builtin, CustomMutator, tokens_in};
    pub use crate::process::{Kept, OomKills, Output, sample_stacks};
    pub use crate::scheduler::internal::*;
    pub use crate::shared::Cells;
    pub use crate::stages::internal::*;
}
