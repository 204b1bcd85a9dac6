//! The default policy over seconds and minutes. `--nocapture` prints the figures.

use kraken_policy::parallelism::{Adaptive, Fixed, Observation};
use kraken_simulator::short::{executions, free_machine, synthetic};
use kraken_simulator::{contended, median};

const CAP: usize = 32;
/// The CPU share of workers that wait by sleeping.
const ASLEEP: f64 = 0.02;
/// The CPU share of workers that wait by spinning.
const SPINNING: f64 = 0.99;

/// Prints the spread of `measure` over 100 seeds, and returns its values from least to greatest.
fn over_seeds(case: &str, measure: impl Fn(u64) -> f64) -> Vec<f64> {
    let mut values: Vec<f64> = (1..=100).map(measure).collect();
    values.sort_by(f64::total_cmp);
    println!("{case}: {:.3} to {:.3}, median {:.3}", values[0], values[99], median(values.clone()));
    values
}

/// The mean speed, without noise, of the numbers of workers that ran in `windows`, as a share of the peak
/// speed.
fn share_of_peak(windows: &[Observation], knee: f64) -> f64 {
    let total: f64 = windows.iter().map(|observation| contended(observation.workers as f64, knee)).sum();
    total / windows.len() as f64 / contended(knee, knee)
}

#[test]
fn a_sleeping_harness_keeps_its_workers() {
    for noise in [0.01, 0.03, 0.1] {
        let case = format!("sleeping, noise {noise}, share of fixed");
        let shares = over_seeds(&case, |seed| {
            executions(&synthetic(Adaptive::new(CAP), 20, noise, ASLEEP, seed, |n, _| n))
                / executions(&synthetic(Fixed::new(CAP), 20, noise, ASLEEP, seed, |n, _| n))
        });
        assert!(shares[0] >= 0.9, "{case}");
    }
}

#[test]
fn contention_is_escaped_within_half_a_minute() {
    for knee in [4.0, 6.0, 8.0] {
        for noise in [0.01, 0.03, 0.1] {
            let speed = |n, _| contended(n, knee);
            let run = |seed| synthetic(Adaptive::new(CAP), 90, noise, ASLEEP, seed, speed);
            let case = format!("knee {knee}, noise {noise}");
            let settled =
                over_seeds(&format!("{case}, share of peak"), |seed| share_of_peak(&run(seed)[30..], knee));
            let gains = over_seeds(&format!("{case}, multiple of fixed"), |seed| {
                executions(&run(seed))
                    / executions(&synthetic(Fixed::new(CAP), 90, noise, ASLEEP, seed, speed))
            });
            assert!(settled[0] >= 0.85 && gains[0] >= 1.5, "{case}");
        }
    }
}

#[test]
fn the_cap_is_regained_when_contention_ends() {
    for knee in [4.0, 6.0, 8.0] {
        for noise in [0.01, 0.03, 0.1] {
            let case = format!("knee {knee}, noise {noise}, seconds to regain the cap");
            let delays = over_seeds(&case, |seed| {
                // The end moves with the seed, so that it meets every phase of a trial.
                let end = 80 + seed as usize % 40;
                let speed = |n, second| if second < end { contended(n, knee) } else { n };
                let run = synthetic(Adaptive::new(CAP), end + 120, noise, ASLEEP, seed, speed);
                let stays =
                    |windows: &[Observation]| windows.iter().all(|observation| observation.workers == CAP);
                run[end..].windows(2).position(stays).map_or(f64::INFINITY, |delay| delay as f64)
            });
            // At 10% noise a small rise can go unnoticed, and the climb waits for a routine trial.
            let slowest = if noise < 0.1 { 30.0 } else { 60.0 };
            assert!(delays[94] <= 30.0 && delays[99] <= slowest, "{case}");
        }
    }
}

#[test]
fn a_free_machine_loses_almost_nothing() {
    for cap in [2, 4, 16] {
        for seconds in [60, 300] {
            for noise in [0.2, 0.35, 0.5] {
                let case = format!("free machine, cap {cap}, {seconds} s, noise {noise}, share of fixed");
                let shares = over_seeds(&case, |seed| {
                    executions(&free_machine(Adaptive::new(cap), cap, seconds, noise, seed))
                        / executions(&free_machine(Fixed::new(cap), cap, seconds, noise, seed))
                });
                assert!(shares[0] >= 0.985, "{case}");
            }
        }
    }
}

#[test]
fn a_spin_lock_is_found_although_every_worker_looks_busy() {
    for noise in [0.03, 0.1, 0.2] {
        let case = format!("spin lock, noise {noise}, share of peak");
        let settled = over_seeds(&case, |seed| {
            let run = synthetic(Adaptive::new(CAP), 1200, noise, SPINNING, seed, |n, _| contended(n, 6.0));
            share_of_peak(&run[900..], 6.0)
        });
        // Staying at the cap would give 0.34.
        assert!(settled[0] >= 0.6 && settled[50] >= 0.85, "{case}");
    }
}
