//! Runs Kraken and its peers on the same harnesses, cores, seeds and time, and compares the branches that
//! they reach. `docs/comparing.md` describes the method.

mod corpus;
mod engines;
mod judge;
mod library;
mod options;
mod planted;
mod process;
mod report;
mod results;
mod statistics;
mod toolchain;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use engines::Contender;
use judge::Judge;
use library::{Library, Measure};
use options::Options;
use results::Results;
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
    let libraries = Library::chosen_by(options)?;
    let contenders = Contender::chosen_by(options)?;
    let results = Results::open(options)?;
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
    let mut pairs = Vec::new();
    for library in libraries {
        let judge =
            (library.measure == Measure::Coverage).then(|| Judge::build(&tools, library)).transpose()?;
        for contender in contenders.iter().filter(|contender| contender.engine.can_fuzz(library)) {
            let program = contender.build(&tools, library)?;
            let fingerprint = results::fingerprint(&tools, library, contender)?;
            pairs.push((
                trial::Setup { tools: &tools, library, contender, program, judge: judge.clone() },
                fingerprint,
            ));
        }
    }
    if options.build_only {
        return Ok(());
    }
    for (setup, _) in pairs.iter().filter(|(setup, _)| options.redo.contains(&setup.contender.name)) {
        results.forget(setup.library, setup.contender)?;
    }

    // Round by round, so that a slow spell of the machine falls on every engine alike.
    for round in 1..=options.trials {
        let mut missing = Vec::new();
        for pair @ (setup, fingerprint) in &pairs {
            let earlier = results.load(setup.library, setup.contender, round)?;
            missing.extend(earlier.is_none_or(|trial| trial.fingerprint != *fingerprint).then_some(pair));
        }
        let run = |&(ref setup, fingerprint): &(trial::Setup, u64), cpus| {
            let name = format!("{} on {}", setup.contender.name, setup.library.name);
            eprintln!("Trial {round} of {}: {name}", options.trials);
            let trial = trial::run(setup, options, cpus, fingerprint)?;
            eprintln!("  {name}: {trial}");
            results.save(setup.library, setup.contender, round, &trial)
        };
        for batch in missing.chunks(options.at_once.into()) {
            // No engine keeps the same CPUs from round to round.
            let lanes = cpus.chunks(options.cores.into()).cycle().skip(round as usize - 1);
            std::thread::scope(|scope| {
                let threads: Vec<_> = batch
                    .iter()
                    .zip(lanes)
                    .map(|(pair, cpus)| scope.spawn(move || run(pair, cpus)))
                    .collect();
                threads.into_iter().try_for_each(|thread| thread.join().expect("a trial panicked"))
            })?;
        }
    }
    Ok(())
}
