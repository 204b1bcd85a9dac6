//! The policies over three hours.

use kraken_policy::parallelism::{Adaptive, Fixed};
use kraken_simulator::long::{CAPS, Scenario};

#[test]
fn adaptive_is_within_two_percent_of_the_best_fixed_count() {
    for scenario in Scenario::ALL {
        for cap in CAPS {
            let score = scenario.score(cap, Adaptive::new);
            assert!(score >= 98.0, "{} at cap {cap}: {score:.1}%", scenario.name());
        }
    }
}

#[test]
fn staying_at_the_cap_fails_where_workers_get_in_each_others_way() {
    for scenario in [Scenario::CpuQuota, Scenario::ContendedLock, Scenario::Collisions] {
        let score = scenario.score(40, Fixed::new);
        assert!(score < 95.0, "{}: {score:.1}%", scenario.name());
    }
}
