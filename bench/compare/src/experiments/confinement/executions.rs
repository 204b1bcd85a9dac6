//! With one seed two campaigns run the same inputs, so the ratio of their times is that of their speeds.

use anyhow::Result;

use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::library::Library;
use crate::report::median_and_range;
use crate::schedule::both;
use crate::suite::Build;

const HARNESS_RUNS: u32 = 1_000_000;
const PROGRAM_RUNS: u32 = 50_000;

pub fn measure(lab: &Lab) -> Result<String> {
    let mut report = String::new();
    for name in lab.libraries("libpng xmlwf") {
        let library = Library::bundled(name, Build::Plain)?;
        let program = lab.build(&library)?;
        let runs = if library.arguments.is_some() { PROGRAM_RUNS } else { HARNESS_RUNS };
        let seconds = |seed: u32, arm: &str, flags: &[&str]| {
            let plan = Plan::new(lab, arm, &program, 1).option("-i", &library.seeds).args(flags);
            let plan = plan.option("--seed", seed.to_string()).option("--runs", runs.to_string());
            Ok(plan.args(["--"]).args(library.arguments.iter().flatten()).run()?.status()?.seconds)
        };
        let mut ratios = Vec::new();
        for seed in 1..=lab.trials(31) {
            let (confined, unconfined) =
                both(|| seconds(seed, "confined", &[]), || seconds(seed, "unconfined", &["--unconfined"]))?;
            ratios.push(unconfined / confined);
        }
        report += &format!("{name}, confined speed over unconfined: {}\n", median_and_range(&ratios, 3));
    }
    Ok(report)
}
