//! Shares time among strategies according to the new coverage that each has lately bought.

/// What one strategy has cost and brought. The caller stores these, and fades them with time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ArmStats {
    /// How often it ran.
    pub pulls: f64,
    /// The time that it took, in any unit.
    pub cost: f64,
    /// The new coverage that it found.
    pub reward: f64,
}

impl ArmStats {
    /// The record with everything multiplied by `factor`. Damaged values are forgotten.
    pub fn faded(self, factor: f64) -> Self {
        let fade = |value: f64| if (0.0..1e30).contains(&value) { value * factor } else { 0.0 };
        Self { pulls: fade(self.pulls), cost: fade(self.cost), reward: fade(self.reward) }
    }
}

impl std::ops::Add for ArmStats {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            pulls: self.pulls + other.pulls,
            cost: self.cost + other.cost,
            reward: self.reward + other.reward,
        }
    }
}

/// Every strategy is believed to have found this much, at the common rate.
const PRIOR_REWARD: f64 = 2.0;

/// The share of time for each strategy: `exploration` of it evenly, and the rest in proportion to the
/// square of its reward per cost. A strategy with little evidence counts as average.
pub fn time_shares(records: &[ArmStats], exploration: f64) -> Vec<f64> {
    let cost: f64 = records.iter().map(|record| record.cost).sum();
    let reward: f64 = records.iter().map(|record| record.reward).sum();
    let relative_rate = |record: &ArmStats| {
        let expected = if cost > 0.0 { reward * (record.cost / cost) } else { 0.0 };
        (record.reward + PRIOR_REWARD) / (expected + PRIOR_REWARD)
    };
    let even = exploration / records.len() as f64;
    let greedy = normalised(records.iter().map(|record| relative_rate(record).powi(2)));
    greedy.into_iter().map(|share| even + (1.0 - exploration) * share).collect()
}

/// How much of the time an arm may have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Share {
    /// It competes with the other arms of this kind, by [`time_shares`].
    Earned,
    /// It may have this share, whatever it finds.
    Fixed(f64),
}

/// Whether the arm at `index` is within its share of the time that all `arms` have taken.
///
/// An arm that has no others beside it is always within its share, or nothing would run.
pub fn is_within_share(arms: &[(Share, ArmStats)], index: usize, exploration: f64) -> bool {
    let competing = |arms: &[(Share, ArmStats)]| -> Vec<ArmStats> {
        arms.iter().filter(|(share, _)| *share == Share::Earned).map(|&(_, stats)| stats).collect()
    };
    let (share, stats) = arms[index];
    let share = match share {
        Share::Fixed(share) => share,
        Share::Earned => time_shares(&competing(arms), exploration)[competing(&arms[..index]).len()],
    };
    arms.len() == 1 || stats.cost <= share * arms.iter().map(|(_, stats)| stats.cost).sum::<f64>()
}

/// How often to pull each strategy so that it gets its share of time, given what a pull of it costs.
pub fn pull_shares(records: &[ArmStats], exploration: f64) -> Vec<f64> {
    let cost: f64 = records.iter().map(|record| record.cost).sum();
    let pulls: f64 = records.iter().map(|record| record.pulls).sum();
    let usual = (cost + 1.0) / (pulls + 1.0);
    let shares = time_shares(records, exploration);
    // Some pulls at the usual price steady the estimate for a strategy that has hardly run.
    normalised(records.iter().zip(shares).map(|(record, share)| {
        const STEADYING_PULLS: f64 = 100.0;
        share * (record.pulls + STEADYING_PULLS) / (record.cost + STEADYING_PULLS * usual)
    }))
}

fn normalised(weights: impl Iterator<Item = f64>) -> Vec<f64> {
    let weights: Vec<f64> = weights.collect();
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(pulls: f64, cost: f64, reward: f64) -> ArmStats {
        ArmStats { pulls, cost, reward }
    }

    #[test]
    fn without_evidence_shares_are_even() {
        assert_eq!(pull_shares(&[ArmStats::default(); 4], 0.5), [0.25; 4]);
    }

    #[test]
    fn a_barren_strategy_keeps_little_more_than_its_exploration() {
        let shares = time_shares(&[record(1e4, 1e6, 100.0), record(1e4, 1e6, 0.0)], 0.2);
        assert!((0.1..0.101).contains(&shares[1]), "{shares:?}");
    }

    #[test]
    fn of_two_equally_fruitful_strategies_the_dearer_is_pulled_less() {
        let shares = pull_shares(&[record(9e5, 1e6, 50.0), record(1e5, 1e6, 50.0)], 0.2);
        assert!((shares[0] - 0.9).abs() < 0.001, "{shares:?}");
    }

    #[test]
    fn an_arm_runs_only_while_it_is_within_its_share() {
        let earned = |cost, reward| (Share::Earned, record(1.0, cost, reward));
        let fixed = |cost| (Share::Fixed(0.15), record(1.0, cost, 0.0));
        let cases: [(&[(Share, ArmStats)], &[bool]); 6] = [
            (&[fixed(0.0), earned(0.0, 0.0)], &[true, true]),
            (&[fixed(14.0), earned(86.0, 9.0)], &[true, true]),
            (&[fixed(16.0), earned(84.0, 0.0)], &[false, true]),
            (&[fixed(0.0), earned(60.0, 0.0), earned(40.0, 0.0)], &[true, false, true]),
            (&[fixed(0.0), earned(60.0, 50.0), earned(40.0, 0.0)], &[true, true, false]),
            (&[fixed(99.0)], &[true]),
        ];
        for (arms, expected) in cases {
            let due: Vec<bool> = (0..arms.len()).map(|index| is_within_share(arms, index, 0.1)).collect();
            assert_eq!(due, expected, "{arms:?}");
        }
    }

    #[test]
    fn fading_forgets_damaged_values() {
        assert_eq!(record(f64::NAN, -1.0, 8.0).faded(0.5), record(0.0, 0.0, 4.0));
    }
}
