//! The division of cores among the targets of a project.

use kraken_simulator::median;
use kraken_simulator::project::simulate;

#[test]
fn the_shares_beat_equal_ones_and_come_near_the_best_in_hindsight() {
    for slowest in [1.0, 1000.0] {
        let projects: Vec<_> = (0..5).map(|seed| simulate(seed, slowest)).collect();
        for edges in &projects {
            assert!(edges.scheduled > edges.equal && edges.scheduled > 0.9 * edges.best, "{edges:?}");
        }
        let gain_taken =
            median(projects.iter().map(|edges| (edges.scheduled - edges.equal) / (edges.best - edges.equal)));
        assert!(gain_taken > 0.75, "{gain_taken}");
    }
}
