//! The policies' rules on noise-free and on arbitrary windows. `kraken-simulator` judges their results.

use kraken_policy::estimator::Outcomes;
use kraken_policy::parallelism::{Adaptive, Decision, Fixed, Observation, Paper, Parallelism};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::StdRng;

/// A window of one second without new inputs.
fn window(workers: usize, executions: u64) -> Observation {
    let counts = Outcomes { old: executions, ..Outcomes::default() };
    Observation { workers, seconds: 1.0, counts, cpu_share: None }
}

/// A window of one second in which speed scales linearly, with these counts of new inputs and collisions.
fn linear(workers: usize, new: u64, collision: u64) -> Observation {
    let old = 100_000 * workers as u64 - new - collision;
    Observation { counts: Outcomes { new, old, collision }, ..window(workers, 0) }
}

/// The decisions after each of `windows` windows, which `machine(index, workers)` supplies.
fn run(
    policy: &mut dyn Parallelism,
    windows: usize,
    machine: impl Fn(usize, usize) -> Observation,
) -> Vec<Decision> {
    let mut rng = StdRng::seed_from_u64(1);
    let mut workers = policy.start();
    let decide = |index| {
        let decision = policy.step(&machine(index, workers), &mut rng);
        workers = decision.workers;
        decision
    };
    (0..windows).map(decide).collect()
}

fn counts(decisions: &[Decision]) -> Vec<usize> {
    decisions.iter().map(|decision| decision.workers).collect()
}

#[test]
fn paper_adds_a_worker_at_each_new_maximum() {
    let decisions = run(&mut Paper::new(6), 6, |_, workers| linear(workers, 0, 0));
    assert_eq!(counts(&decisions), [3, 4, 5, 6, 6, 6]);
}

#[test]
fn paper_counts_collisions_against_speed() {
    // Three workers are 50% faster than two, but Eq. 7 halves their score.
    let machine = |_, workers| linear(workers, 0, if workers == 3 { 300_000 } else { 0 });
    assert_eq!(counts(&run(&mut Paper::new(8), 2, machine)), [3, 2]);
}

#[test]
fn paper_heads_for_the_best_count_with_probability_n_over_d() {
    let mut rng = StdRng::seed_from_u64(1);
    // The maximum is 2000 with three workers, and the minimum 1000.
    let mut above = Paper::new(8);
    above.step(&window(2, 1000), &mut rng);
    above.step(&window(3, 2000), &mut rng);
    // The same extremes, after two minima have led back to two workers.
    let mut below = above.clone();
    below.step(&window(4, 1000), &mut rng);
    below.step(&window(3, 1000), &mut rng);

    for (policy, workers, executions, expected) in [(&above, 4, 1300, 0.7), (&below, 2, 1800, 0.8)] {
        let observation = window(workers, executions);
        let moves = (0..4000).filter(|_| policy.clone().step(&observation, &mut rng).workers == 3).count();
        assert!((moves as f64 / 4000.0 - expected).abs() < 0.03, "{moves} of 4000 from {workers}");
    }
}

#[test]
fn a_window_of_another_count_or_no_length_moves_nothing() {
    let policies: [&mut dyn Parallelism; 2] = [&mut Paper::new(8), &mut Adaptive::new(8)];
    for policy in policies {
        let start = policy.start();
        let machine = |index: usize, workers| match index % 2 {
            0 => window(workers - 1, 1000),
            _ => Observation { seconds: 0.0, ..window(workers, 1000) },
        };
        assert_eq!(counts(&run(policy, 50, machine)), [start; 50]);
    }
}

#[test]
fn adaptive_does_not_credit_a_candidate_with_another_counts_window() {
    // The workers never retire, and are fastest just when fewer were asked for.
    let machine = |_, asked| window(8, if asked == 8 { 1000 } else { 9000 });
    let asked = counts(&run(&mut Adaptive::new(8), 100, machine));
    assert!(asked.contains(&4));
    assert!(asked.windows(2).all(|pair| pair.contains(&8)), "{asked:?}");
}

#[test]
fn adaptive_gives_up_speed_to_avoid_collisions() {
    let machine = |_, workers| linear(workers, 100, if workers > 4 { 900 } else { 0 });
    let asked = counts(&run(&mut Adaptive::new(8), 100, machine));
    assert!(asked.iter().filter(|&&workers| workers == 4).count() > 85, "{asked:?}");
}

#[test]
fn adaptive_forgets_the_collisions_of_the_first_seconds() {
    // Without fading, the cap would seem for minutes to lose nine new inputs in ten to collisions.
    let machine =
        |index, workers| if index == 0 { linear(workers, 0, 30_000) } else { linear(workers, 30, 0) };
    let asked = counts(&run(&mut Adaptive::new(8), 150, machine));
    assert!(asked[100..].iter().filter(|&&workers| workers == 8).count() > 45, "{asked:?}");
}

#[test]
fn adaptive_leaves_busy_workers_alone_until_their_cpu_share_falls() {
    let machine = |index, workers| {
        let share = if (2..100).contains(&index) && index % 10 != 0 { 0.97 } else { 0.4 };
        Observation { cpu_share: Some(share), ..linear(workers, 0, 0) }
    };
    let asked = counts(&run(&mut Adaptive::new(8), 110, machine));
    assert_eq!(asked[..100], [8; 100]);
    assert!(asked[100..].contains(&4), "{asked:?}");
}

#[test]
fn adaptive_explains_each_change_with_figures() {
    let decisions = run(&mut Adaptive::new(8), 6, |_, workers| window(workers, 8000 / workers as u64));
    let changes: Vec<_> = decisions[3..].iter().map(|d| (d.workers, d.reason.as_str())).collect();
    assert_eq!(
        changes,
        [
            (4, "trying 4 against 8 at 1000 runs/s"),
            (8, "4 made 2000 runs/s; measuring 8 again"),
            (4, "keeping 4; 4 against 8: speed +100%, share of new finds +0%"),
        ]
    );
}

/// Generates a window, and whether the test should replace its number of workers by the one that was asked
/// for.
fn any_window() -> impl Strategy<Value = (Observation, bool)> {
    let count = || prop_oneof![Just(0), 0..10_000u64, any::<u64>(), Just(u64::MAX)];
    let number = |usual| prop_oneof![8 => usual, 1 => Just(0.0), 1 => prop::num::f64::ANY];
    let counts =
        [count(), count(), count()].prop_map(|[new, old, collision]| Outcomes { new, old, collision });
    let window = (0..200usize, number(0.5..5.0), counts, prop::option::of(number(0.0..1.0))).prop_map(
        |(workers, seconds, counts, cpu_share)| Observation { workers, seconds, counts, cpu_share },
    );
    (window, prop::bool::weighted(0.9))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_count_stays_between_one_and_the_cap(
        cap in prop_oneof![0..4usize, 4..200usize, Just(usize::MAX)],
        windows in prop::collection::vec(any_window(), 1..200),
    ) {
        let policies: [&mut dyn Parallelism; 3] =
            [&mut Fixed::new(cap), &mut Paper::new(cap), &mut Adaptive::new(cap)];
        for policy in policies {
            let allowed = 1..=cap.max(1);
            prop_assert!(allowed.contains(&policy.start()));
            let machine = |index: usize, asked| match windows[index] {
                (observation, true) => Observation { workers: asked, ..observation },
                (observation, false) => observation,
            };
            for decision in run(policy, windows.len(), machine) {
                prop_assert!(allowed.contains(&decision.workers), "{decision:?}");
                prop_assert!(!decision.reason.contains("NaN"), "{decision:?}");
            }
        }
    }
}

#[test]
fn a_new_cap_holds_at_once_and_a_policy_that_was_at_its_cap_follows_it() {
    let policies: [(Box<dyn Parallelism>, _); 3] = [
        (Box::new(Adaptive::new(4)), [1, 8]),
        (Box::new(Fixed::new(4)), [1, 8]),
        (Box::new(Paper::new(4)), [1, 1]),
    ];
    for (mut policy, expected) in policies {
        assert_eq!([1, 8].map(|cap| policy.set_cap(cap)), expected);
    }
}
