//! Prints each policy's coverage in the long scenarios, as a Markdown table, and then that of a project.

use kraken_policy::parallelism::{Adaptive, Fixed, Paper, Parallelism};
use kraken_simulator::long::{CAPS, Scenario};
use kraken_simulator::median;
use kraken_simulator::project::{self, NewEdges};

const PROJECTS: u64 = 25;

fn cell<P: Parallelism>(scenario: Scenario, policy: fn(usize) -> P) -> String {
    CAPS.map(|cap| format!("{:.1}", scenario.score(cap, policy))).join(" / ")
}

fn main() {
    println!("Median coverage as a percentage of the best fixed count's, at caps of {CAPS:?}.\n");
    println!("| scenario | paper | fixed | adaptive |\n|---|---|---|---|");
    for scenario in Scenario::ALL {
        let cells = [cell(scenario, Paper::new), cell(scenario, Fixed::new), cell(scenario, Adaptive::new)];
        println!("| {} | {} |", scenario.name(), cells.join(" | "));
    }
    println!("\nMedian new edges of {PROJECTS} projects.\n");
    println!(
        "| speeds differ by | against equal shares | against the best shares | the best against equal |\n|---|---|---|---|"
    );
    for slowest in [1.0, 1000.0] {
        let projects: Vec<NewEdges> = (0..PROJECTS).map(|seed| project::simulate(seed, slowest)).collect();
        let ratio = |of: fn(&NewEdges) -> f64| median(projects.iter().map(of));
        println!(
            "| up to {slowest} times | {:.2} | {:.2} | {:.2} |",
            ratio(|edges| edges.scheduled / edges.equal),
            ratio(|edges| edges.scheduled / edges.best),
            ratio(|edges| edges.best / edges.equal),
        );
    }
}
