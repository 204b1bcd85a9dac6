//! A project of 20 targets that share 2 cores for an hour. Half of them start from saturated corpora.
//!
//! A target's coverage grows with the logarithm of its time, as that of the bundled libraries does, until it has none left
//! to find. It comes in steps of several edges. The policy is not told which targets are saturated.

use kraken_policy::project::schedule::{Claim, Run, Schedule, Urgency};
use kraken_policy::project::shares::{Yield, target_shares};

use crate::random::Random;

const TARGETS: usize = 20;
const CORES: usize = 2;
const SECONDS: usize = 3600;
/// The seconds that a saturated target has had before.
const SATURATION: f64 = 36_000.0;
/// The best shares in hindsight are whole multiples of this many seconds.
const GRAIN: usize = 10;

/// The edges that one target has added after each whole second of its own time.
fn curve(random: &mut Random, is_saturated: bool, slowest: f64) -> Vec<f64> {
    let slowness = slowest.powf(random.uniform());
    let steps_per_decade = 10.0 * 100f64.powf(random.uniform());
    // At full speed, the hardest step of a small target takes a few seconds, and that of a large one takes months.
    let decades = 2.0 + 6.0 * random.uniform();
    let start = if is_saturated { SATURATION } else { 0.0 };
    let mut edges = vec![0.0; CORES * SECONDS + 1];
    for _ in 0..(steps_per_decade * decades) as usize {
        let mean = slowness * 10f64.powf(decades * random.uniform() - 1.0);
        let found = -mean * random.uniform().ln() - start;
        let size = (-3.0 * random.uniform().ln()).ceil();
        if let Some(second) = edges.get_mut(found.ceil() as usize).filter(|_| found > 0.0) {
            *second += size;
        }
    }
    let running_sum = |sum: &mut f64, edges: f64| {
        *sum += edges;
        Some(*sum)
    };
    edges.into_iter().scan(0.0, running_sum).collect()
}

/// The seconds that the policy gives to each target.
fn scheduled(curves: &[Vec<f64>]) -> Vec<usize> {
    let mut schedule = Schedule::new(TARGETS);
    let mut yields = [(1.0, Yield::default()); TARGETS];
    let mut seconds = vec![0; TARGETS];
    for age in 0..SECONDS {
        let run =
            Run { cores: CORES, builds: TARGETS, waiting_room: 0, age: age as f64, length: SECONDS as f64 };
        let claim = |(share, &seconds): (f64, &usize)| match seconds {
            0 => Claim {
                urgency: Urgency::FirstOfTarget,
                turn: run.first_turn(),
                share,
                most_cores: CORES,
                ..Claim::default()
            },
            _ => Claim { turn: run.later_turn(0.0), share, most_cores: CORES, ..Claim::default() },
        };
        let claims: Vec<Claim> = target_shares(&yields).into_iter().zip(&seconds).map(claim).collect();
        schedule.advance(run, 1.0, &claims);
        for (target, curve) in curves.iter().enumerate() {
            let before = seconds[target];
            seconds[target] += schedule.cores(target);
            yields[target].1.record(schedule.cores(target) as f64, curve[seconds[target]] - curve[before]);
        }
    }
    seconds
}

/// The most edges that any division of the time gives.
fn best_in_hindsight(curves: &[Vec<f64>]) -> f64 {
    let grains = CORES * SECONDS / GRAIN;
    let add_target = |best: Vec<f64>, curve: &Vec<f64>| {
        let with =
            |total: usize| (0..=total).map(|own| curve[own * GRAIN] + best[total - own]).fold(0.0, f64::max);
        (0..=grains).map(with).collect()
    };
    curves.iter().fold(vec![0.0; grains + 1], add_target)[grains]
}

/// The new edges of one simulated project, under three ways of dividing its time.
#[derive(Debug, Clone, Copy)]
pub struct NewEdges {
    /// Under Kraken's policy.
    pub scheduled: f64,
    /// With the same time for each target.
    pub equal: f64,
    /// With the best division, which knows when each edge will be found.
    pub best: f64,
}

/// Simulates the project that `seed` draws. Its `slowest` target may take that many times as long as the fastest for a step.
pub fn simulate(seed: u64, slowest: f64) -> NewEdges {
    let mut random = Random::new(seed);
    let curves: Vec<Vec<f64>> =
        (0..TARGETS).map(|target| curve(&mut random, target % 2 == 1, slowest)).collect();
    NewEdges {
        scheduled: curves.iter().zip(scheduled(&curves)).map(|(curve, seconds)| curve[seconds]).sum(),
        equal: curves.iter().map(|curve| curve[CORES * SECONDS / TARGETS]).sum(),
        best: best_in_hindsight(&curves),
    }
}
