//! Comparisons of two small samples that assume nothing about their distribution. No sample may be empty.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use statrs::distribution::{ContinuousCDF, Normal};
use statrs::statistics::{Data, Median, OrderStatistics, Statistics};

/// Up to this many values in both samples together, p is exact.
const EXACT_LIMIT: usize = 60;

pub fn median(sample: &[f64]) -> f64 {
    Data::new(sample.to_vec()).median()
}

/// The median time to a bug, where a trial that missed it counts as infinitely long.
pub fn median_time(times: &[Option<f64>]) -> f64 {
    median(&Vec::from_iter(times.iter().map(|time| time.unwrap_or(f64::INFINITY))))
}

/// The lowest and the highest value.
pub fn range(sample: &[f64]) -> [f64; 2] {
    [Statistics::min(sample), Statistics::max(sample)]
}

/// A geometric mean of ratios, with its 95% interval.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Resamples the logarithms of the ratios, their `effects`, by the percentile bootstrap. It takes at least two.
    pub fn of(effects: &[f64]) -> Option<Self> {
        const RESAMPLES: usize = 10_000;
        let count = Some(effects.len()).filter(|&count| count >= 2)?;
        let mut rng = StdRng::seed_from_u64(1);
        let mut resample = || (0..count).map(|_| effects[rng.random_range(0..count)]).mean();
        let mut means = Data::new(Vec::from_iter((0..RESAMPLES).map(|_| resample())));
        let mean = effects.mean();
        // The bootstrap takes the sample's spread for the true one, which is too narrow for a few values.
        let widening = count as f64 / (count - 1) as f64;
        let [low, high] =
            [0.025, 0.975].map(|share| (mean + widening * (means.quantile(share) - mean)).exp());
        Some(Self { ratio: mean.exp(), low, high })
    }

    /// The estimate from `effects` as a cell of a table.
    pub fn in_words(effects: &[f64]) -> String {
        Self::of(effects)
            .map_or("-".into(), |Self { ratio, low, high }| format!("{ratio:.3} ({low:.3} to {high:.3})"))
    }
}

/// Vargha and Delaney's Â12: the chance that a value of `a` exceeds one of `b`, ties counting half.
pub fn a12(a: &[f64], b: &[f64]) -> f64 {
    a.iter().map(|&value| doubled_wins(value, b)).sum::<usize>() as f64 / (2 * a.len() * b.len()) as f64
}

/// Two for each smaller value of `others`, and one for each equal one.
fn doubled_wins(value: f64, others: &[f64]) -> usize {
    others.iter().map(|&other| usize::from(value > other) + usize::from(value >= other)).sum()
}

/// The two-sided p of the Mann-Whitney U test. Tied values share their mean rank.
pub fn mann_whitney_p(a: &[f64], b: &[f64]) -> f64 {
    let pooled = [a, b].concat();
    // Doubled, so that shared ranks are whole numbers.
    let ranks: Vec<usize> = pooled.iter().map(|&value| doubled_wins(value, &pooled) + 1).collect();
    let expected = a.len() * (ranks.len() + 1);
    let distance = ranks[..a.len()].iter().sum::<usize>().abs_diff(expected);
    match distance {
        0 => 1.0,
        _ if ranks.len() <= EXACT_LIMIT => exact_tails(&ranks, a.len(), distance),
        _ => normal_tails(&ranks, a.len(), distance),
    }
}

/// The share of all choices of `size` ranks whose sum is at least `distance` from the expected one.
fn exact_tails(ranks: &[usize], size: usize, distance: usize) -> f64 {
    let total: usize = ranks.iter().sum();
    // ways[k][sum]: the choices of k ranks, among those seen so far, that have this sum.
    let mut ways = vec![vec![0.0; total + 1]; size + 1];
    ways[0][0] = 1.0;
    for &rank in ranks {
        for k in (1..=size).rev() {
            for sum in rank..=total {
                ways[k][sum] += ways[k - 1][sum - rank];
            }
        }
    }
    let expected = size * (ranks.len() + 1);
    let extreme = ways[size].iter().enumerate().filter(|(sum, _)| sum.abs_diff(expected) >= distance);
    extreme.map(|(_, count)| count).sum::<f64>() / ways[size].iter().sum::<f64>()
}

/// The normal approximation of [`exact_tails`], corrected for continuity.
fn normal_tails(ranks: &[usize], size: usize, distance: usize) -> f64 {
    let (n, size) = (ranks.len() as f64, size as f64);
    let squares: f64 = ranks.iter().map(|&rank| (rank as f64 - (n + 1.0)).powi(2)).sum();
    let variance = size * (n - size) * squares / (n * (n - 1.0));
    2.0 * Normal::standard().sf((distance as f64 - 1.0) / variance.sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(values: std::ops::Range<u32>) -> Vec<f64> {
        values.map(f64::from).collect()
    }

    #[track_caller]
    fn assert_near(actual: f64, expected: f64) {
        assert!((actual - expected).abs() < 1e-4 * expected, "{actual} is not {expected}");
    }

    #[test]
    fn median_of_odd_and_even_samples() {
        assert_eq!(median(&[9.0, 1.0, 4.0]), 4.0);
        assert_near(median(&[9.0, 1.0, 4.0, 2.0]), 3.0);
    }

    #[test]
    fn a_miss_is_the_longest_time() {
        for (times, expected) in [
            ([Some(3.0), Some(1.0), Some(2.0)], 2.0),
            ([None, Some(1.0), Some(2.0)], 2.0),
            ([None, Some(1.0), None], f64::INFINITY),
        ] {
            assert_eq!(median_time(&times), expected, "{times:?}");
        }
    }

    #[test]
    fn the_interval_holds_the_truth_in_about_19_of_20_experiments() {
        let mut rng = StdRng::seed_from_u64(2);
        let holds = |_: &usize| {
            let effects = Vec::from_iter((0..12).map(|_| 1.02f64.ln() + rng.random_range(-0.05..0.05)));
            Estimate::of(&effects).is_some_and(|estimate| (estimate.low..estimate.high).contains(&1.02))
        };
        assert!((88..100).contains(&(0..100).filter(holds).count()));
        assert!(Estimate::of(&[0.1]).is_none());
    }

    #[test]
    fn a12_counts_ties_as_half() {
        assert_eq!(a12(&[3.0, 4.0], &[1.0, 2.0]), 1.0);
        assert_eq!(a12(&[1.0, 2.0], &[2.0, 3.0]), 0.125);
    }

    #[test]
    fn exact_p_matches_counting() {
        // Separate samples are the 2 most extreme of C(6, 3) and C(10, 5) orders.
        assert_near(mann_whitney_p(&run(0..3), &run(3..6)), 2.0 / 20.0);
        assert_near(mann_whitney_p(&run(5..10), &run(0..5)), 2.0 / 252.0);
        // U = 3 for sizes 5 and 4: 1 + 1 + 2 + 3 of the 126 orders lie in each tail.
        assert_near(mann_whitney_p(&[1.0, 2.0, 3.0, 6.0, 5.0], &[4.0, 5.5, 7.0, 8.0]), 14.0 / 126.0);
    }

    #[test]
    fn exact_p_allows_for_ties() {
        // The ranks are 1, 2.5, 2.5 and 4: of the 6 pairs, 4 sum to 3.5 or 6.5.
        assert_near(mann_whitney_p(&[1.0, 2.0], &[2.0, 3.0]), 4.0 / 6.0);
        assert_eq!(mann_whitney_p(&[7.0; 40], &[7.0; 40]), 1.0);
    }

    #[test]
    fn large_samples_use_the_normal_curve() {
        // U = 595 against a mean of 800 and a variance of 40 * 40 * 81 / 12, so z = 1.96780.
        let shifted: Vec<f64> = run(0..40).iter().map(|value| value + 5.5).collect();
        assert_near(mann_whitney_p(&run(0..40), &shifted), 0.049091);
    }
}
