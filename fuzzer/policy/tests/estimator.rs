//! Eq. 1-6 against reference values, against each other, and on arbitrary counts.

use kraken_policy::estimator::{
    Estimator, Outcomes, fixed_point_step, gradient, log_dirichlet, log_likelihood, log_multinomial,
    posterior_mean, posterior_mode,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The paper's Example 2, whose order is new, collision, old.
const EXAMPLE_COUNTS: Outcomes<f64> = Outcomes { new: 1000.0, collision: 4000.0, old: 5000.0 };
const EXAMPLE_ALPHA: Outcomes<f64> = Outcomes { new: 0.765361, collision: 1.65205, old: 1.89488 };
const EXAMPLE_P: Outcomes<f64> = Outcomes { new: 0.0999634, collision: 0.400013, old: 0.500024 };

fn outcomes([new, old, collision]: [f64; 3]) -> Outcomes<f64> {
    Outcomes { new, old, collision }
}

fn values(outcomes: Outcomes<f64>) -> [f64; 3] {
    [outcomes.new, outcomes.old, outcomes.collision]
}

#[track_caller]
fn assert_six_digits(actual: Outcomes<f64>, expected: Outcomes<f64>) {
    let close = values(actual).into_iter().zip(values(expected)).all(|(a, e)| (a / e - 1.0).abs() < 1e-5);
    assert!(close, "{actual:?} is not {expected:?}");
}

#[test]
fn fits_from_the_uniform_prior_match_the_reference_values() {
    for [counts, alpha, p] in [
        [[1000.0, 4000.0, 5000.0], [0.866818, 2.11733, 2.50120], [0.100032, 0.399992, 0.499976]],
        [[0.0, 1e6, 0.0], [0.001, 1.11656, 0.001], [9.99999e-10, 1.0, 9.99999e-10]],
        [[5.0, 1e6, 0.0], [0.0837558, 1.29234, 0.001], [5.08372e-6, 0.999995, 9.99994e-10]],
        [[3.0, 1e6, 7.0], [0.0813986, 1.44785, 0.0879947], [3.08136e-6, 0.999990, 7.08791e-6]],
        [[0.0; 3], [1.0; 3], [1.0 / 3.0; 3]],
    ] {
        let mut estimator = Estimator::default();
        assert_six_digits(estimator.estimate(outcomes(counts)), outcomes(p));
        assert_six_digits(estimator.alpha(), outcomes(alpha));
    }
}

#[test]
fn example_2_is_estimated_to_four_places() {
    let p = Estimator::default().estimate(EXAMPLE_COUNTS);
    for (ours, printed) in values(p).into_iter().zip(values(EXAMPLE_P)) {
        assert!((ours - printed).abs() < 1e-4, "{ours} is not {printed}");
    }
}

#[test]
fn equation_6_turns_the_alpha_of_example_2_into_its_p() {
    assert_six_digits(posterior_mode(EXAMPLE_ALPHA, EXAMPLE_COUNTS), EXAMPLE_P);
}

#[test]
fn the_mean_stays_positive_where_the_mode_does_not() {
    let alpha = outcomes([0.001, 1.0, 0.001]);
    let counts = outcomes([0.0, 1e6, 0.0]);
    assert!(posterior_mode(alpha, counts).new < 0.0);
    assert!(posterior_mean(alpha, counts).new > 0.0);
}

#[test]
fn equations_1_to_3_match_small_cases() {
    let p = outcomes([0.2, 0.5, 0.3]);
    // 3 orders × 0.2 × 0.5².
    assert!((log_multinomial(outcomes([1.0, 2.0, 0.0]), p).exp() - 0.15).abs() < 1e-12);
    // Γ(4) / Γ(2) × 0.2.
    assert!((log_dirichlet(p, outcomes([2.0, 1.0, 1.0])).exp() - 1.2).abs() < 1e-12);
    // Pólya's urn: 1/3 × 1/4 × 2/5.
    let likelihood = log_likelihood(outcomes([1.0; 3]), outcomes([1.0, 2.0, 0.0])).exp();
    assert!((likelihood - 1.0 / 30.0).abs() < 1e-12);
}

fn count() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), Just(u64::MAX), (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_counts_give_probabilities(windows in prop::collection::vec([count(), count(), count()], 1..40)) {
        let mut estimator = Estimator::default();
        for counts in windows {
            let p = values(estimator.estimate(outcomes(counts.map(|count| count as f64))));
            prop_assert!(p.iter().all(|&p| p > 0.0 && p <= 1.0), "{p:?}");
            prop_assert!((p.iter().sum::<f64>() - 1.0).abs() < 1e-12, "{p:?}");
            prop_assert!(values(estimator.alpha()).iter().all(|alpha| alpha.is_finite()));
        }
    }

    #[test]
    fn equation_4_is_the_slope_of_equation_3(
        alpha in prop::array::uniform3(0.1..10.0).prop_map(outcomes),
        counts in prop::array::uniform3(0.0..1000.0).prop_map(outcomes),
    ) {
        let at = |step: f64| log_likelihood(Outcomes { new: alpha.new + step, ..alpha }, counts);
        prop_assert!(((at(1e-4) - at(-1e-4)) / 2e-4 - gradient(alpha, counts).new).abs() < 1e-4);
    }

    #[test]
    fn equation_5_raises_equation_3(
        alpha in prop::array::uniform3(0.1..10.0).prop_map(outcomes),
        counts in prop::array::uniform3(1.0..1000.0).prop_map(outcomes),
    ) {
        prop_assert!(log_likelihood(fixed_point_step(alpha, counts), counts) > log_likelihood(alpha, counts));
    }
}
