//! Runs Kraken and its peers on the same harnesses, cores, seeds and time, and compares the branches and
//! the bugs that they reach. `docs/comparing.md` describes the method. The other measurements are in `experiments`.

mod bugs;
mod command_lines;
mod corpus;
mod crates;
mod engines;
mod experiments;
mod insertion;
mod judge;
mod library;
mod options;
mod pace;
mod process;
mod report;
mod results;
mod samples;
mod schedule;
mod statistics;
mod suite;
mod toolchain;
mod trial;

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use engines::Contender;
use library::Library;
use options::Options;
use results::Results;
use schedule::Entry;
use toolchain::Toolchain;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if let Some(experiment) = &options.experiment {
        process::catch_interrupts();
        print!("{}", experiment.run(options)?);
        return Ok(());
    }
    let libraries = Library::chosen_by(options)?;
    let contenders = Contender::chosen_by(options)?;
    let name = format!("{}-{}s-j{}", options.suite.name(), options.time().as_secs(), options.cores);
    let results = Results::open(options.dir().join("results").join(name))?;
    if !options.report_only {
        process::catch_interrupts();
        run_trials(options, &libraries, &contenders, &results)?;
    }
    if !options.build_only {
        let report = report::write(options, &libraries, &contenders, &results)?;
        print!("{report}");
        eprintln!("\nSaved with its plots in {}", results.folder().display());
    }
    Ok(())
}

/// Builds everything first, so that no compiler competes with a trial, then runs the missing trials.
fn run_trials(
    options: &Options,
    libraries: &[Library],
    contenders: &[Contender],
    results: &Results,
) -> Result<()> {
    let cpus = process::first_cpus(usize::from(options.cores) * usize::from(options.at_once))?;
    let tools = Toolchain::find(options)?;
    let mut judges = HashMap::new();
    let mut entries = Vec::new();
    for library in libraries {
        judges.insert(&library.name, trial::Judges::prepare(&tools, library, options)?);
        for contender in contenders.iter().filter(|contender| contender.engine.can_fuzz(library)) {
            entries.push(Entry::build(&tools, library, contender)?);
        }
    }
    if options.build_only {
        return Ok(());
    }
    for entry in entries.iter().filter(|entry| options.redo.contains(&entry.contender.name)) {
        results.forget(&entry.library, &entry.contender)?;
    }
    let cpu_sets = cpus.chunks(options.cores.into()).collect();
    schedule::run_rounds(&tools, &entries, options.trials, cpu_sets, results, |entry, cpus| {
        trial::run(&tools, entry, &judges[&entry.library.name], options, cpus)
    })
}
