//! Simulated campaigns that drive Kraken's real policies.

pub mod long;
pub mod project;
mod random;
pub mod short;

use kraken_policy::parallelism::{Observation, Parallelism};
use rand::SeedableRng;
use rand::rngs::StdRng;

/// Runs `policy` for `windows` windows. `machine` simulates each window, given its index and its number of
/// workers.
fn drive(
    mut policy: impl Parallelism,
    windows: usize,
    seed: u64,
    mut machine: impl FnMut(usize, usize) -> Observation,
) -> Vec<Observation> {
    // The policy has its own random numbers, so that its draws do not change the machine's noise.
    let mut rng = StdRng::seed_from_u64(!seed);
    let mut workers = policy.start();
    (0..windows)
        .map(|index| {
            let observation = machine(index, workers);
            workers = policy.step(&observation, &mut rng).workers;
            observation
        })
        .collect()
}

/// The total speed of `workers` that contend for a lock, in units of one worker. It peaks at `knee`.
pub fn contended(workers: f64, knee: f64) -> f64 {
    workers / (1.0 + workers * (workers - 1.0) / knee.powi(2))
}

/// The median of `values`, which must not be empty.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
