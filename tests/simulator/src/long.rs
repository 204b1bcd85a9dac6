//! Three-hour campaigns in windows of five seconds, scored by their final coverage.

use kraken_policy::parallelism::{Fixed, Observation, Parallelism};

use crate::random::Random;
use crate::{contended, drive, median};

/// The caps at which each scenario is judged.
pub const CAPS: [usize; 3] = [8, 40, 128];

const WINDOW: f64 = 5.0;
const HOUR: f64 = 3600.0;
const WINDOWS: usize = (3.0 * HOUR / WINDOW) as usize;
const SEEDS: u64 = 20;
/// One worker's executions a second when nothing is in its way.
const WORKER_SPEED: f64 = 1000.0;

/// How a machine and a target respond to more workers. The *knee* is the number of workers past which more of
/// them help less or do harm. It is a quarter of the cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scenario {
    /// Each worker adds almost a whole worker's speed.
    NearLinear,
    /// Past the knee, workers share the CPUs and total speed slowly falls.
    CpuQuota,
    /// Total speed peaks at the knee.
    ContendedLock,
    /// Total speed levels off.
    BandwidthPlateau,
    /// Another job takes CPUs in the second hour only, which acts like a CPU quota.
    Neighbour,
    /// Speed scales, but past the knee most of a worker's new inputs are collisions.
    Collisions,
}

impl Scenario {
    /// Every scenario.
    pub const ALL: [Self; 6] = [
        Self::NearLinear,
        Self::CpuQuota,
        Self::ContendedLock,
        Self::BandwidthPlateau,
        Self::Neighbour,
        Self::Collisions,
    ];

    /// The scenario's name in the table.
    pub fn name(self) -> &'static str {
        match self {
            Self::NearLinear => "near-linear scaling",
            Self::CpuQuota => "CPU quota",
            Self::ContendedLock => "contended lock",
            Self::BandwidthPlateau => "bandwidth plateau",
            Self::Neighbour => "a neighbour in hour 2",
            Self::Collisions => "collisions",
        }
    }

    /// The median coverage under `policy(cap)`, as a percentage of that under the best fixed number of
    /// workers.
    pub fn score<P: Parallelism>(self, cap: usize, policy: impl Fn(usize) -> P) -> f64 {
        let knee = cap as f64 / 4.0;
        let best = self.best_fixed_count(cap, knee);
        let ours = median((1..=SEEDS).map(|seed| self.final_coverage(policy(cap), knee, seed)));
        100.0 * ours / median((1..=SEEDS).map(|seed| self.final_coverage(Fixed::new(best), knee, seed)))
    }

    /// The total speed of `n` workers, in units of one worker's speed.
    fn speed(self, n: f64, knee: f64, time: f64) -> f64 {
        let quota = if n <= knee { n } else { knee * (knee / n).powf(0.3) };
        match self {
            Self::CpuQuota => quota,
            Self::Neighbour if (HOUR..2.0 * HOUR).contains(&time) => quota,
            Self::ContendedLock => contended(n, knee),
            Self::BandwidthPlateau => knee * (1.0 - (-n / knee).exp()),
            Self::NearLinear | Self::Neighbour | Self::Collisions => n / (1.0 + 0.002 * (n - 1.0)),
        }
    }

    /// The share of a worker's new inputs that are also new to the campaign.
    fn share(self, n: f64, knee: f64) -> f64 {
        let odds = if self == Self::Collisions { ((n - 1.0) / knee).powi(2) } else { 0.002 * (n - 1.0) };
        1.0 / (1.0 + odds)
    }

    fn best_fixed_count(self, cap: usize, knee: f64) -> usize {
        let useful = |n: usize| -> f64 {
            let n = n as f64;
            [0.0, HOUR, 2.0 * HOUR].iter().map(|&time| self.speed(n, knee, time) * self.share(n, knee)).sum()
        };
        (1..=cap).max_by(|&a, &b| useful(a).total_cmp(&useful(b))).unwrap_or(1)
    }

    /// Simulates one campaign, and returns its coverage. Speed has 10% noise and a slow drift, and a worker
    /// that was just added idles for a second.
    fn final_coverage(self, policy: impl Parallelism, knee: f64, seed: u64) -> f64 {
        let mut random = Random::new(seed);
        let mut useful = 0.0;
        let mut drift = 0.0;
        let mut previous = 0;
        drive(policy, WINDOWS, seed, |index, workers| {
            let n = workers as f64;
            drift = 0.99 * drift + random.normal(0.02);
            let noise = (drift + random.normal(0.1)).exp();
            let running = WINDOW - workers.saturating_sub(previous) as f64 / n;
            let executions = WORKER_SPEED * self.speed(n, knee, index as f64 * WINDOW) * running * noise;
            let share = self.share(n, knee);
            let before = coverage(useful);
            useful += executions * share;
            previous = workers;
            let new_inputs = coverage(useful) - before;
            let counts = random.outcomes(executions, new_inputs, new_inputs * (1.0 / share - 1.0));
            Observation { workers, seconds: WINDOW, counts, cpu_share: None }
        });
        coverage(useful)
    }
}

/// Coverage grows with the fifth root of the executions that no collision wasted.
fn coverage(useful_executions: f64) -> f64 {
    200.0 * useful_executions.powf(0.2)
}
