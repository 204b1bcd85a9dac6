#![doc = include_str!("../README.md")]

#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod comparisons;
pub mod coverage;
pub mod instrumentation;
pub mod launcher;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod mutators;
#[doc(hidden)]
pub mod process;
pub mod scheduler;
#[doc(hidden)]
pub mod shared;
#[doc(hidden)]
pub mod shim;
pub mod stages;
mod tally;
