//! Runs Kraken and its peers on the same harnesses, cores, seeds and time, and compares the branches and
//! the bugs that they reach. `docs/comparing.md` describes the method.

mod bugs;
mod corpus;
mod crates;
mod engines;
mod judge;
mod library;
mod options;
mod pace;
mod process;
mod report;
mod results;
mod samples;
mod statistics;
mod suite;
mod toolchain;
mod trial;

use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::Result;
use clap::Parser;
use engines::Contender;
use library::Library;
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
        let judges = trial::Judges::prepare(&tools, library, options)?;
        for contender in contenders.iter().filter(|contender| contender.engine.can_fuzz(library)) {
            let program = contender.build(&tools, library)?;
            let fingerprint = results::fingerprint(&tools, library, contender)?;
            pairs.push((
                trial::Setup { tools: &tools, library, contender, program, judges: judges.clone() },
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
        // Each set of CPUs takes the next trial as soon as it is free. The sets begin in another order in each round.
        let queue = Mutex::new(missing.into_iter());
        let next = || queue.lock().expect("a trial panicked").next();
        let sets =
            cpus.chunks(options.cores.into()).cycle().skip(round as usize - 1).take(options.at_once.into());
        std::thread::scope(|scope| {
            let work = |cpus| move || std::iter::from_fn(next).try_for_each(|pair| run(pair, cpus));
            let threads: Vec<_> = sets.map(|cpus| scope.spawn(work(cpus))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a trial panicked"))
        })?;
    }
    Ok(())
}
