#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod arm_stats;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod comparisons;
pub mod coverage;
pub mod instrumentation;
pub mod launcher;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod mutators;
#[doc(hidden)]
pub mod roles;
pub mod scheduler;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod scores;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod shim;
pub mod stages;
