//! Which side of a pair gets each change, and what the pairs then say of each.
//!
//! Every change is on exactly one side of a pair. The sides follow the rows of a Hadamard matrix, so within one *block*
//! of pairs any two changes share a side half of the time. The others then cancel out of a change's mean, and so do the
//! interactions of any two. One run thus measures many changes, each as well as if it had all the pairs to itself.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use statrs::statistics::{Data, OrderStatistics, Statistics};

const RESAMPLES: usize = 10_000;

/// The number of pairs in a block.
pub fn block_len(changes: usize) -> usize {
    changes.next_power_of_two()
}

/// Whether the first side of the `pair` has the `change`. Otherwise the second has it.
pub fn is_on_first_side(change: usize, pair: usize) -> bool {
    (change & pair).count_ones().is_multiple_of(2)
}

/// The logarithm of what `change` multiplies a count by. `block` has the counts of both sides of each pair.
pub fn effect(change: usize, block: &[[f64; 2]]) -> f64 {
    let of_pair = |(pair, [first, second]): (usize, &[f64; 2])| {
        if is_on_first_side(change, pair) { (first / second).ln() } else { (second / first).ln() }
    };
    block.iter().enumerate().map(of_pair).mean()
}

/// A geometric mean of ratios, with its 95% interval.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Resamples the blocks' `effects`, by the percentile bootstrap. It takes at least two.
    pub fn of(effects: &[f64]) -> Option<Self> {
        let count = Some(effects.len()).filter(|&count| count >= 2)?;
        let mut rng = StdRng::seed_from_u64(1);
        let mut resample = || (0..count).map(|_| effects[rng.random_range(0..count)]).mean();
        let mut means = Data::new(Vec::from_iter((0..RESAMPLES).map(|_| resample())));
        let mean = effects.mean();
        // The bootstrap takes the sample's spread for the true one, which is too narrow for a few blocks.
        let widening = count as f64 / (count - 1) as f64;
        let [low, high] =
            [0.025, 0.975].map(|share| (mean + widening * (means.quantile(share) - mean)).exp());
        Some(Self { ratio: mean.exp(), low, high })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_tells_each_change_from_the_others_and_from_an_interaction() {
        let factors = [1.02, 0.5, 1.0, 3.0, 0.99];
        let count = |pair: usize, is_first: bool| {
            let has = |change| is_on_first_side(change, pair) == is_first;
            let own: f64 =
                (0..factors.len()).filter(|&change| has(change)).map(|change| factors[change]).product();
            1000.0 * own * if has(1) == has(3) { 1.5 } else { 1.0 }
        };
        let block =
            Vec::from_iter((0..block_len(factors.len())).map(|pair| [count(pair, true), count(pair, false)]));
        for (change, factor) in factors.into_iter().enumerate() {
            assert!((effect(change, &block).exp() - factor).abs() < 1e-9, "{change}");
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
}
