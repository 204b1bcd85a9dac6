//! Program-adaptive parallel fuzzing components for LibAFL, after the paper "KRAKEN: Program-Adaptive
//! Parallel Fuzzing" (doi:10.1145/3728882).
//!
//! - [`coverage`]: observers and feedbacks for edges and regions.
//! - [`scheduler`]: input selection by ant colony optimisation.
//! - [`mutators`] and [`stages`]: what a worker does with the input that it picked.
//! - [`launcher`]: the broker that anneals the number of workers, and the workers' supervisor.
//! - [`process`]: running a target so that nothing of it is left behind.

pub mod clock;
pub mod comparisons;
pub mod coverage;
pub mod launcher;
pub mod limits;
pub mod mutators;
pub mod process;
pub mod scheduler;
mod shared;
pub mod stages;
mod tally;

pub use shared::Cells;
