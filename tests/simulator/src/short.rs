//! Campaigns of seconds or minutes in windows of one second, with CPU shares, scored by executions.

use kraken_policy::parallelism::{Observation, Parallelism};

use crate::drive;
use crate::random::Random;

/// Simulates a harness that finds nothing. `speed(workers, second)` is its total speed in units of one
/// worker's.
///
/// `noise` is the standard deviation of the logarithm of a window's executions.
pub fn synthetic(
    policy: impl Parallelism,
    seconds: usize,
    noise: f64,
    cpu_share: f64,
    seed: u64,
    speed: impl Fn(f64, usize) -> f64,
) -> Vec<Observation> {
    let mut random = Random::new(seed);
    drive(policy, seconds, seed, |second, workers| {
        let executions = 1000.0 * speed(workers as f64, second) * random.normal(noise).exp();
        let counts = random.outcomes(executions, 0.0, 0.0);
        Observation { workers, seconds: 1.0, counts, cpu_share: Some(cpu_share) }
    })
}

/// Simulates a real library on a machine with a free CPU for each of `cap` workers.
///
/// Speed scales linearly with the workers. It falls fivefold in the first 20 seconds, and makes a lasting
/// jump about once in 40 seconds. At first half of the new inputs are collisions, and later 3%.
///
/// `noise` is the standard deviation of the logarithm of a worker's executions. Half of that variance is
/// common to all workers. A seed gives the same speeds whatever the policy does.
pub fn free_machine(
    policy: impl Parallelism,
    cap: usize,
    seconds: usize,
    noise: f64,
    seed: u64,
) -> Vec<Observation> {
    let mut machine = Random::new(seed);
    let mut outcome_random = Random::new(seed.rotate_left(32));
    let mut level = 0.0;
    let half_noise = noise / 2f64.sqrt();
    drive(policy, seconds, seed, |second, workers| {
        let time = second as f64;
        if machine.uniform() < 1.0 / 40.0 {
            level += machine.normal(0.6);
        }
        let common = level - 5f64.ln() * (time / 20.0).min(1.0) + machine.normal(half_noise);
        let speeds: Vec<f64> = (0..cap).map(|_| 1e5 * (common + machine.normal(half_noise)).exp()).collect();
        let cpu_share = if machine.uniform() < 0.1 { 0.8 } else { 0.95 + 0.05 * machine.uniform() };

        let new_inputs = 1000.0 / (1.0 + time).powf(1.2);
        let colliding = if workers == 1 { 0.0 } else { 0.03 + 0.47 * (-time / 4.0).exp() };
        let counts = outcome_random.outcomes(
            speeds[..workers].iter().sum(),
            new_inputs * (1.0 - colliding),
            new_inputs * colliding,
        );
        Observation { workers, seconds: 1.0, counts, cpu_share: Some(cpu_share) }
    })
}

/// The executions of all `windows` together.
pub fn executions(windows: &[Observation]) -> f64 {
    windows
        .iter()
        .map(|observation| {
            (observation.counts.new + observation.counts.old + observation.counts.collision) as f64
        })
        .sum()
}
