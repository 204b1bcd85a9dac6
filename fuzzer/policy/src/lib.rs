//! Kraken's decisions as plain functions and values: no LibAFL, no I/O, no clock, and the random
//! number generator is passed in. Equation numbers refer to the paper (doi:10.1145/3728882).

#![forbid(unsafe_code)]

pub mod avoidance;
pub mod bandit;
pub mod colony;
#[doc(hidden)]
pub mod discovery;
pub mod estimator;
#[doc(hidden)]
pub mod feature;
#[doc(hidden)]
pub mod frontier;
#[doc(hidden)]
pub mod holders;
pub mod known_coverage;
pub mod leak_search;
pub mod parallelism;
#[doc(hidden)]
pub mod project;
#[doc(hidden)]
pub mod reducer;
#[doc(hidden)]
pub mod rewinding;
#[doc(hidden)]
pub mod roles;
#[doc(hidden)]
pub mod set_cover;
#[doc(hidden)]
pub mod slow;
#[doc(hidden)]
pub mod slow_lane;
#[doc(hidden)]
pub mod subsets;
pub mod sync_reads;
mod zeroing;
