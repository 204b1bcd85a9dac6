//! Prints each policy's coverage in the long scenarios, as a Markdown table.

use kraken_policy::parallelism::{Adaptive, Fixed, Paper, Parallelism};
use kraken_simulator::long::{CAPS, Scenario};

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
}
