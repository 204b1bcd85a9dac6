#![doc = include_str!("../README.md")]

mod arm_stats;
#[doc(hidden)]
pub mod comparisons;
pub mod coverage;
pub mod instrumentation;
pub mod launcher;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod mutators;
pub mod scheduler;
#[doc(hidden)]
pub mod shim;
pub mod stages;
