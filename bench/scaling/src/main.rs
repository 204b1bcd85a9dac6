//! Measures how Kraken scales, how it anneals, and what that costs. Run it on an idle machine.

mod campaign;

use std::path::{Path, PathBuf};

use anyhow::Result;
use campaign::{Samples, build, checkout, executions_in_turns};
use clap::{Parser, ValueEnum};

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    /// 32 sleeping workers against one (40 s)
    Sleeping,
    /// A harness whose throughput peaks at 6 of 32 workers (4 minutes)
    Contended,
    /// The default against `fixed` on a free machine (10 minutes)
    Free,
    /// What selection, annealing and the manager cost on libpng (5 minutes)
    Overhead,
}

/// Measures how Kraken scales, how it anneals, and what that costs
#[derive(Debug, Parser)]
struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
}

fn main() -> Result<()> {
    let Options { parts } = Options::parse();
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        match part {
            Part::Sleeping => sleeping()?,
            Part::Contended => contended()?,
            Part::Free => free()?,
            Part::Overhead => overhead()?,
        }
    }
    Ok(())
}

fn program(name: &str) -> Result<PathBuf> {
    build(&Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name))
}

fn sleeping() -> Result<()> {
    let target = program("sleeping.c")?;
    let one = Samples::take(&target, 20, &["-j", "1"], None)?.executions();
    let many = Samples::take(&target, 20, &["-j", "32"], None)?.executions();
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
    let seeds = checkout().join("harnesses/libpng/seeds");
    let libpng = Samples::take(&build(Path::new("libpng"))?, 300, &["-i", &seeds.to_string_lossy()], None)?;
    println!("libpng: {:.3} workers of {}", libpng.mean_workers(0.0, f64::MAX), libpng.last()["max_workers"]);
    for part in ["selection", "annealing", "manager"] {
        println!(
            "libpng: {part} {:.3}%",
            100.0 * libpng.last()["overhead"][part].as_f64().unwrap_or(f64::NAN)
        );
    }
    Ok(())
}
