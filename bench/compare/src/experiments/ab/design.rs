//! Which side of a pair gets each change, and what the pairs then say of each.
//!
//! Every change is on exactly one side of a pair. The sides follow the rows of a Hadamard matrix, so within one *block*
//! of pairs any two changes share a side half of the time. The others then cancel out of a change's mean, and so do the
//! interactions of any two. One run thus measures many changes, each as well as if it had all the pairs to itself.

use statrs::statistics::Statistics;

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
}
