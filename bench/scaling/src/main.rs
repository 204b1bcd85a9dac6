//! Measures how Kraken scales, how it anneals, and what that costs. Run it on an idle machine.

mod campaign;
mod fleet;
mod process;
mod programs;
mod simulation;
mod soak;

use std::time::{Duration, Instant};

use anyhow::Result;
use campaign::{Samples, executions_in_turns, steady_state};
use clap::{Parser, ValueEnum};
use programs::{library, program, seeds_of, wide_program, wrapped_library};

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    /// 32 sleeping workers against one (40 s)
    Sleeping,
    /// A harness whose throughput peaks at 6 of 32 workers (4 minutes)
    Contended,
    /// The default against `fixed` on a free machine (10 minutes)
    Free,
    /// What the fuzzer, selection, annealing and the manager cost on libpng and SQLite (2 minutes)
    Overhead,
    /// Speed and memory with 1,000 to 100,000 inputs (6 minutes)
    Corpus,
    /// The contribution ratio of 16 workers, against `--selection standard` (2 minutes)
    Collisions,
    /// 1,000,000 edges, 200,000 inputs and 256 workers, each against a tenth (5 minutes)
    Limits,
    /// How long a find takes to reach 50 nodes on one store, and their requests and bytes (4 minutes)
    Spread,
    /// Two nodes of one core against one campaign on two (25 minutes)
    Halves,
    /// Executions with --sync against without (6 minutes)
    Cost,
    /// How a find spreads among 1,000 simulated nodes (4 minutes)
    Simulation,
}

/// Measures how Kraken scales, how it anneals, and what that costs
#[derive(Debug, Parser)]
struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Instead, run a campaign for this long under random kills
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, overrides_with = "soak")]
    soak: Option<Duration>,
}

fn main() -> Result<()> {
    let Options { parts, soak } = Options::parse();
    if let Some(time) = soak {
        return soak::run(time);
    }
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        match part {
            Part::Sleeping => sleeping()?,
            Part::Contended => contended()?,
            Part::Free => free()?,
            Part::Overhead => overhead()?,
            Part::Corpus => corpus()?,
            Part::Collisions => collisions()?,
            Part::Limits => limits()?,
            Part::Spread => fleet::spread()?,
            Part::Halves => fleet::halves()?,
            Part::Cost => fleet::cost()?,
            Part::Simulation => simulation::run(),
        }
    }
    Ok(())
}

fn sleeping() -> Result<()> {
    let target = program("sleeping.c")?;
    let one = Samples::take(&target, 20, &["-j", "1"], None)?.total("executions");
    let many = Samples::take(&target, 20, &["-j", "32"], None)?.total("executions");
    println!(
        "sleeping: {many} executions with -j 32 and {one} with -j 1: {:.1}% of 32 times",
        100.0 * many / one / 32.0
    );
    Ok(())
}

fn contended() -> Result<()> {
    let target = program("contended.c")?;
    let default = Samples::take(&target, 130, &["-j", "32"], Some(90.0))?;
    let fixed = Samples::take(&target, 90, &["-j", "32", "--parallelism", "fixed"], None)?.speed(0.0, 90.0);
    let peak = Samples::take(&target, 10, &["-j", "6", "--parallelism", "fixed"], None)?.speed(0.0, 10.0);
    println!("contended: at 4 to 8 workers after {:.0} s", default.first_time(0.0, 4.0..=8.0));
    let (workers, share) = (default.mean_workers(60.0, 90.0), 100.0 * default.speed(60.0, 90.0) / peak);
    println!("contended: from 60 to 90 s, {workers:.1} workers and {share:.1}% of the peak's {peak:.0}/s");
    println!("contended: over 90 s, {:.2} times the {fixed:.0}/s of fixed", default.speed(0.0, 90.0) / fixed);
    println!(
        "contended: back at 32 workers {:.0} s after it ends",
        default.first_time(90.0, 32.0..=32.0) - 90.0
    );
    Ok(())
}

/// A real library's speed depends more on the inputs that a run happens to find than on the policy, so
/// executions are compared on a harness of constant cost.
fn free() -> Result<()> {
    let [default, fixed] =
        executions_in_turns(&program("steady.c")?, 300, [&[], &["--parallelism", "fixed"]])?;
    println!("free: {default} executions, {:.1}% of the {fixed} of fixed", 100.0 * default / fixed);
    Ok(())
}

/// Also shows whether a real library's noise misleads the annealer.
fn overhead() -> Result<()> {
    for name in ["libpng", "sqlite"] {
        let run = Samples::take(&library(name)?, 60, &["-i", &seeds_of(name)], None)?;
        println!("{name}: {:.3} workers of {}", run.mean_workers(0.0, f64::MAX), run.total("max_workers"));
        for part in ["fuzzer", "selection", "annealing", "manager"] {
            println!(
                "{name}: {part} {:.3}%",
                100.0 * run.last()["overhead"][part].as_f64().unwrap_or(f64::NAN)
            );
        }
    }
    Ok(())
}

/// The median of each figure over `ROUNDS` rounds, in each of which `measure` takes every case in turn.
fn interleaved<T>(cases: &[T], measure: impl Fn(&T) -> Result<[f64; 2]>) -> Result<Vec<[f64; 2]>> {
    const ROUNDS: usize = 3;
    let all = (0..ROUNDS).flat_map(|_| cases).map(measure).collect::<Result<Vec<_>>>()?;
    let median = |case: usize, figure: usize| {
        let mut values: Vec<f64> = all[case..].iter().step_by(cases.len()).map(|run| run[figure]).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    Ok((0..cases.len()).map(|case| [median(case, 0), median(case, 1)]).collect())
}

/// [`steady_state`] with one worker and a corpus of `size` inputs.
fn with_corpus(target: &std::path::Path, size: u32) -> Result<[f64; 3]> {
    let seeds = tempfile::tempdir_in(std::path::absolute(programs::target_folder())?)?;
    for input in 0..size {
        std::fs::write(seeds.path().join(input.to_string()), input.to_le_bytes().repeat(16))?;
    }
    // SAFETY: this program has one thread.
    unsafe { std::env::set_var("FEATURES", size.to_string()) };
    steady_state(target, size, &["-j", "1", "-i", &seeds.path().to_string_lossy()])
}

fn limits() -> Result<()> {
    let report = |case: String, [speed, memory, start_up]: [f64; 3]| {
        println!("limits: {case}: {speed:.0} executions/s, {memory:.0} MiB, under way after {start_up:.1} s");
    };
    for edges in [100_000, 1_000_000] {
        let (started, target) = (Instant::now(), wide_program(edges)?);
        let case = format!("{edges} edges, built in {:.0?}", started.elapsed());
        report(case, steady_state(&target, 1, &["-j", "1"])?);
    }
    let (catalogue, sleeping) = (program("catalogue.c")?, program("sleeping.c")?);
    for size in [20_000, 200_000] {
        report(format!("{size} inputs"), with_corpus(&catalogue, size)?);
    }
    for workers in ["26", "256"] {
        report(
            format!("{workers} workers"),
            steady_state(&sleeping, 1, &["-j", workers, "--parallelism", "fixed"])?,
        );
    }
    Ok(())
}

fn corpus() -> Result<()> {
    const SIZES: [u32; 3] = [1000, 50_000, 100_000];
    let target = program("catalogue.c")?;
    let figures =
        interleaved(&SIZES, |&size| with_corpus(&target, size).map(|[speed, memory, _]| [speed, memory]))?;
    for (size, [speed, memory]) in SIZES.iter().zip(&figures) {
        let share = 100.0 * speed / figures[0][0];
        println!("corpus: {size} inputs: {speed:.0} executions/s ({share:.1}%), {memory:.0} MiB");
    }
    Ok(())
}

fn collisions() -> Result<()> {
    const SELECTIONS: [&str; 2] = ["aco", "standard"];
    for name in ["libpng", "lua"] {
        let (target, seeds) = (wrapped_library(name, "slowed")?, seeds_of(name));
        let figures = interleaved(&SELECTIONS, |selection| {
            let options = ["-i", &seeds, "-j", "16", "--parallelism", "fixed", "--selection", selection];
            let run = Samples::take(&target, 10, &options, None)?;
            Ok([100.0 * run.total("contribution_ratio"), run.total("edges")])
        })?;
        for (selection, [ratio, edges]) in SELECTIONS.iter().zip(figures) {
            println!("collisions: {name}, {selection}: {ratio:.2}% of finds were new, {edges} edges");
        }
    }
    Ok(())
}
