//! A multi-armed bandit that divides time by how much new coverage each arm has found lately.
//!
//! An *arm* is one of the choices, such as a stage or a mutation. A *pull* is one use of an arm.

/// What one arm has cost and found. The caller stores these statistics, and fades them with time.
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_more::Add)]
pub struct ArmStats {
    /// How often the arm has run.
    pub pulls: f64,
    /// The time that it took, in any unit.
    pub cost: f64,
    /// The new coverage that it found.
    pub reward: f64,
}

impl ArmStats {
    /// Multiplies every statistic by `factor`. A value that is negative, huge or NaN becomes 0.
    pub fn faded(self, factor: f64) -> Self {
        let fade = |value: f64| if (0.0..1e30).contains(&value) { value * factor } else { 0.0 };
        Self { pulls: fade(self.pulls), cost: fade(self.cost), reward: fade(self.reward) }
    }
}

/// The reward that every arm is assumed to have earned already, at the average rate of all arms.
const PRIOR_REWARD: f64 = 2.0;

/// Returns each arm's share of the time.
///
/// The fraction `exploration` of the time is split evenly. The rest is split in proportion to the square of
/// each arm's reward per cost. An arm that has hardly run counts as average.
pub fn time_shares(arms: &[ArmStats], exploration: f64) -> Vec<f64> {
    let cost: f64 = arms.iter().map(|stats| stats.cost).sum();
    let reward: f64 = arms.iter().map(|stats| stats.reward).sum();
    let relative_rate = |stats: &ArmStats| {
        let expected = if cost > 0.0 { reward * (stats.cost / cost) } else { 0.0 };
        (stats.reward + PRIOR_REWARD) / (expected + PRIOR_REWARD)
    };
    let even = exploration / arms.len() as f64;
    let greedy = normalised(arms.iter().map(|stats| relative_rate(stats).powi(2)));
    greedy.into_iter().map(|share| even + (1.0 - exploration) * share).collect()
}

/// How much of the time an arm may have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Share {
    /// The arm competes with the other `Earned` arms, by [`time_shares`].
    Earned,
    /// The arm may have this share, whatever it finds.
    Fixed(f64),
}

/// Whether the arm at `index` is within its share of the time that all `arms` have taken.
///
/// A lone arm is always within its share, or else nothing would run.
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

/// Returns each arm's share of the pulls. An arm with costly pulls needs fewer to fill its share of the time.
pub fn pull_shares(arms: &[ArmStats], exploration: f64) -> Vec<f64> {
    let cost: f64 = arms.iter().map(|stats| stats.cost).sum();
    let pulls: f64 = arms.iter().map(|stats| stats.pulls).sum();
    let mean_cost = (cost + 1.0) / (pulls + 1.0);
    let shares = time_shares(arms, exploration);
    // An arm that has hardly run has no reliable cost, so each arm gets some imaginary pulls at the mean
    // cost.
    normalised(arms.iter().zip(shares).map(|(stats, share)| {
        const PRIOR_PULLS: f64 = 100.0;
        share * (stats.pulls + PRIOR_PULLS) / (stats.cost + PRIOR_PULLS * mean_cost)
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

    fn stats(pulls: f64, cost: f64, reward: f64) -> ArmStats {
        ArmStats { pulls, cost, reward }
    }

    #[test]
    fn without_evidence_shares_are_even() {
        assert_eq!(pull_shares(&[ArmStats::default(); 4], 0.5), [0.25; 4]);
    }

    #[test]
    fn an_arm_without_reward_gets_little_more_than_its_exploration_share() {
        let shares = time_shares(&[stats(1e4, 1e6, 100.0), stats(1e4, 1e6, 0.0)], 0.2);
        assert!((0.1..0.101).contains(&shares[1]), "{shares:?}");
    }

    #[test]
    fn of_two_arms_with_equal_reward_the_costlier_is_pulled_less() {
        let shares = pull_shares(&[stats(9e5, 1e6, 50.0), stats(1e5, 1e6, 50.0)], 0.2);
        assert!((shares[0] - 0.9).abs() < 0.001, "{shares:?}");
    }

    #[test]
    fn an_arm_runs_only_while_it_is_within_its_share() {
        let earned = |cost, reward| (Share::Earned, stats(1.0, cost, reward));
        let fixed = |cost| (Share::Fixed(0.15), stats(1.0, cost, 0.0));
        type Arm = (Share, ArmStats);
        let cases: [(&[Arm], &[bool]); 6] = [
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
        assert_eq!(stats(f64::NAN, -1.0, 8.0).faded(0.5), stats(0.0, 0.0, 4.0));
    }
}
