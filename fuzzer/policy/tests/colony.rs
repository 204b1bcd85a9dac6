//! The ant colony against the paper's Example 6, and its invariants.

use kraken_policy::colony::{Colony, PHEROMONE_FLOOR, Rule, deposit, updated_pheromone};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::StdRng;

fn frequencies(colony: &mut Colony, inputs: usize, picks: usize) -> Vec<f64> {
    let mut rng = StdRng::seed_from_u64(1);
    let mut shares = vec![0.0; inputs];
    for _ in 0..picks {
        shares[colony.pick(&mut rng).unwrap()] += 1.0 / picks as f64;
    }
    shares
}

fn colony_of(rule: Rule, inputs: &[(u64, usize)]) -> Colony {
    let mut colony = Colony::new(rule);
    for &(time, len) in inputs {
        colony.add(time, len);
    }
    colony
}

fn assert_near(actual: &[f64], expected: &[f64]) {
    let near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.005);
    assert!(near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

#[test]
fn example_6() {
    for rule in [Rule::Paper, Rule::Tuned] {
        let mut colony = colony_of(rule, &[(5, 5); 4]);
        (0..4).for_each(|input| colony.set_pheromone(input, (input + 1) as f64 / 4.0));
        assert_near(&frequencies(&mut colony, 4, 200_000), &[0.05, 0.10, 0.15, 0.70]);
    }
}

#[test]
fn equation_9_as_printed_never_picks_the_costliest() {
    let shares = frequencies(&mut colony_of(Rule::Paper, &[(1, 10), (2, 10), (3, 10)]), 3, 200_000);
    assert_near(&shares, &[0.5 + 0.5 * 2.0 / 3.0, 0.5 / 3.0, 0.0]);
    assert_eq!(shares[2], 0.0);
}

#[test]
fn the_tuned_heuristic_is_logarithmic_with_a_floor() {
    let shares = frequencies(&mut colony_of(Rule::Tuned, &[(1, 0), (100, 1), (100, 100)]), 3, 200_000);
    let total = 1.0 + 0.525 + 0.05;
    assert_near(&shares, &[0.5 + 0.5 / total, 0.5 * 0.525 / total, 0.5 * 0.05 / total]);
}

#[test]
fn the_tuned_heuristic_does_not_magnify_small_differences() {
    let shares = frequencies(&mut colony_of(Rule::Tuned, &[(100, 1), (101, 1)]), 2, 200_000);
    assert_near(&shares, &[0.75, 0.25]);
}

#[test]
fn equations_10_and_11() {
    assert_eq!(deposit(0.0, 0), 0.0);
    assert_eq!(deposit(1.0, 2), 0.75);
    assert!((updated_pheromone(0.5, 0.75) - 0.575).abs() < 1e-12);
    assert_eq!(updated_pheromone(PHEROMONE_FLOOR, 0.0), PHEROMONE_FLOOR);
}

#[test]
fn only_the_paper_stays_greedy_when_every_input_is_exhausted() {
    let most_picked = |rule| {
        let mut colony = colony_of(rule, &(1..=1000).map(|time| (time, 8)).collect::<Vec<_>>());
        (0..1000).for_each(|input| colony.set_pheromone(input, 0.0));
        frequencies(&mut colony, 1000, 100_000).into_iter().fold(0.0, f64::max)
    };
    assert!(most_picked(Rule::Paper) > 0.49);
    assert!(most_picked(Rule::Tuned) < 0.01);
}

#[test]
fn an_empty_colony_has_no_pick() {
    let mut colony = colony_of(Rule::Tuned, &[(1, 1)]);
    colony.remove(0);
    assert_eq!(colony.pick(&mut StdRng::seed_from_u64(1)), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_input_is_reachable(inputs in prop::collection::vec((any::<u64>(), 0..1usize << 30), 1..20)) {
        let mut colony = colony_of(Rule::Tuned, &inputs);
        let mut rng = StdRng::seed_from_u64(1);
        let mut picked = vec![false; inputs.len()];
        for _ in 0..20_000 {
            let input = colony.pick(&mut rng).unwrap();
            picked[input] = true;
            colony.set_pheromone(input, updated_pheromone(colony.pheromone(input), 0.0));
        }
        prop_assert!(picked.iter().all(|&picked| picked));
    }

    /// One colony keeps its tree up to date edit by edit; the other builds it once, at the end.
    #[test]
    fn edits_in_place_equal_a_rebuild(
        edits in prop::collection::vec((0..5u8, any::<usize>(), 0..50u64, any::<f64>()), 0..60),
        rule in prop::sample::select(vec![Rule::Tuned, Rule::Paper]),
    ) {
        let mut eager = colony_of(rule, &[(7, 7)]);
        let mut lazy = colony_of(rule, &[(7, 7)]);
        let mut count = 1;
        let mut rng = StdRng::seed_from_u64(1);
        for (edit, input, time, value) in edits {
            for colony in [&mut eager, &mut lazy] {
                match edit {
                    0 | 1 => _ = colony.add(time, 3),
                    2 => colony.remove(input % count),
                    3 => colony.set_cost(input % count, time, 2),
                    _ => colony.set_pheromone(input % count, value),
                }
            }
            count += usize::from(edit < 2);
            if let Some(picked) = eager.pick(&mut rng) {
                prop_assert!(eager.pheromone(picked) >= PHEROMONE_FLOOR);
            }
        }
        for seed in 0..50 {
            let pick = |colony: &mut Colony| colony.pick(&mut StdRng::seed_from_u64(seed));
            prop_assert_eq!(pick(&mut eager), pick(&mut lazy));
        }
    }
}
