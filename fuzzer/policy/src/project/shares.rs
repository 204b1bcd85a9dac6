//! Divides the cores among targets by what each has lately found, and a target's share among its builds.

use serde::{Deserialize, Serialize};

/// The reward for a new finding, where a new edge earns 1.
const FINDING_REWARD: f64 = 20.0;
/// The part of the time that is divided by the targets' weights alone.
const FLOOR: f64 = 0.15;
/// Every target is credited with this reward. It counts for much in a short history, and so favours a new target.
const PRIOR_REWARD: f64 = 1.0;
/// Work counts with this power of the target's age when it was done, so work at half the age counts a quarter.
const FORGETTING: i32 = 2;
/// A target's share grows with this power of its yield.
const SHARPNESS: i32 = 3;
/// The part of a target's time that its other builds get together while the fastest one is finding edges.
const LEAST_CHECKING: f64 = 0.3;
/// Their part once it has long found none.
const MOST_CHECKING: f64 = 0.8;

/// What one target has lately found, and in how much time. A new or rebuilt target has the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Yield {
    /// The seconds of all its workers, of which the earlier ones count for less.
    seconds: f64,
    /// Its reward, which fades in the same way.
    reward: f64,
    /// The seconds of all its workers, in full.
    age: f64,
    /// Its age at its last new edge.
    age_at_edge: f64,
}

impl Yield {
    /// Adds so many `seconds` of work that have found so many `edges`, and lets all earlier work count for less.
    pub fn record(&mut self, seconds: f64, edges: f64) {
        let kept = if seconds > 0.0 { (self.age / (self.age + seconds)).powi(FORGETTING) } else { 1.0 };
        self.seconds = self.seconds * kept + seconds.max(0.0);
        self.reward = self.reward * kept + edges;
        self.age += seconds.max(0.0);
        if edges > 0.0 {
            self.age_at_edge = self.age;
        }
    }

    /// Credits the target with a new finding.
    pub fn record_finding(&mut self) {
        self.reward += FINDING_REWARD;
    }

    /// The reward that a second is expected to bring, if the target has had any time.
    fn rate(&self) -> Option<f64> {
        Some((self.reward + PRIOR_REWARD) / self.seconds).filter(|rate| rate.is_normal() && *rate > 0.0)
    }

    /// Divides the target's time between its fastest build, which comes first, and others that have these `weights`.
    ///
    /// A bug that needs a value and no new path shows only while its sanitizer's build is fuzzed. So those builds get
    /// more time as the target's edges run out.
    pub fn build_shares(&self, weights: &[f64]) -> Vec<f64> {
        let quiet = if self.age > 0.0 { (1.0 - self.age_at_edge / self.age).clamp(0.0, 1.0) } else { 0.0 };
        let total: f64 = weights.iter().sum();
        let checking =
            if total > 0.0 { LEAST_CHECKING + (MOST_CHECKING - LEAST_CHECKING) * quiet } else { 0.0 };
        let others = weights.iter().map(|weight| if *weight > 0.0 { checking * weight / total } else { 0.0 });
        [1.0 - checking].into_iter().chain(others).collect()
    }
}

/// Returns each target's share of the time, from its weight and its yield. A target of weight 0 gets none.
///
/// A weight multiplies both the target's floor and the worth of what it finds. A target that has had no time is taken to
/// be as good as the best.
pub fn target_shares(targets: &[(f64, Yield)]) -> Vec<f64> {
    let worth = |(weight, found): &(f64, Yield)| found.rate().map(|rate| weight * rate);
    let best = targets.iter().filter_map(worth).fold(f64::MIN_POSITIVE, f64::max);
    let score = |target: &(f64, Yield)| match worth(target) {
        Some(worth) => (worth / best).powi(SHARPNESS),
        None => target.0.min(1.0),
    };
    let scores: f64 = targets.iter().map(score).sum();
    let weights: f64 = targets.iter().map(|(weight, _)| weight).sum();
    let share = |target: &(f64, Yield)| FLOOR * target.0 / weights + (1.0 - FLOOR) * score(target) / scores;
    targets.iter().map(|target| if target.0 > 0.0 { share(target) } else { 0.0 }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A yield after one second for each of `rewards`.
    fn after(rewards: &[f64]) -> Yield {
        let mut found = Yield::default();
        rewards.iter().for_each(|&reward| found.record(1.0, reward));
        found
    }

    fn percentages(shares: Vec<f64>) -> Vec<u32> {
        shares.iter().map(|share| (100.0 * share).round() as u32).collect()
    }

    #[test]
    fn time_follows_what_has_lately_been_found_and_no_target_falls_below_its_floor() {
        let rich = after(&[50.0; 100]);
        let dry = after(&[0.0; 100]);
        let dried_up = after(&[&[1000.0][..], &[0.0; 99]].concat());
        let rebuilt = after(&[0.0; 3]);
        let mut lucky = dry;
        lucky.record_finding();
        for (name, targets, expected) in [
            ("a finding", vec![(1.0, lucky), (1.0, dry), (1.0, dry)], vec![90, 5, 5]),
            ("equal", vec![(1.0, rich), (1.0, rich)], vec![50, 50]),
            ("floor", vec![(1.0, rich), (1.0, dry), (1.0, dry)], vec![90, 5, 5]),
            ("old finds fade", vec![(1.0, dried_up), (1.0, after(&[1.0; 100])), (1.0, dry)], vec![5, 90, 5]),
            ("new", vec![(1.0, Yield::default()), (1.0, rich)], vec![50, 50]),
            ("rebuilt", vec![(1.0, rebuilt), (1.0, dry), (1.0, dry)], vec![90, 5, 5]),
            ("weight", vec![(2.0, dry), (1.0, dry)], vec![86, 14]),
            ("left out", vec![(0.0, rich), (1.0, dry), (0.0, Yield::default())], vec![0, 100, 0]),
            ("all left out", vec![(0.0, rich)], vec![0]),
        ] {
            assert_eq!(percentages(target_shares(&targets)), expected, "{name}");
        }
    }

    #[test]
    fn the_other_builds_get_more_time_as_the_edges_run_out() {
        for (rewards, weights, expected) in [
            (&[][..], &[2.0, 1.0][..], &[70, 20, 10][..]),
            (&[0.0, 5.0], &[1.0], &[70, 30]),
            (&[5.0, 0.0], &[1.0], &[45, 55]),
            (&[0.0, 0.0], &[1.0, 0.0], &[20, 80, 0]),
            (&[0.0], &[], &[100]),
        ] {
            assert_eq!(percentages(after(rewards).build_shares(weights)), expected, "{rewards:?}");
        }
    }
}
