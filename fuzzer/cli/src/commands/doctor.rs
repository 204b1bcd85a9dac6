//! `kraken doctor` checks the machine, and a target, for what would hinder fuzzing.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use kraken_os::text::printable;
use kraken_targets::conditions::Conditions;
use kraken_targets::usage_error::UsageError;
use kraken_workdir::seeds;

use crate::args::run_args::{RunArgs, setup};
use crate::args::values::file_name;
use crate::doctor::{Diagnosis, Grade, machine, target};
use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken doctor
  kraken doctor ./target -i seeds
  kraken doctor ./program -- --parse @@")]
/// The options of `kraken doctor`.
pub(crate) struct Options {
    /// A target to check too, by fuzzing it for three seconds
    target: Option<PathBuf>,
    /// Seeds for that; may be repeated
    #[arg(short = 'i', long, value_name = "PATH", requires = "target")]
    seeds: Vec<PathBuf>,
    #[command(flatten)]
    run_args: RunArgs,
}

/// Prints each diagnosis as it is made, and fails if any is a problem.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let name = options.target.as_deref().map(file_name);
    let seeds = options.seeds.iter().map(|path| seeds::read_for(name.as_deref(), path));
    let mut seeds = seeds.collect::<Result<Vec<_>>>().map_err(UsageError)?.concat();
    let mut problems = Vec::new();
    let mut print = |Diagnosis { subject, grade, fact, remedy }| {
        let word = match grade {
            Grade::Good => "ok",
            Grade::Warning => "warning",
            Grade::Problem => "problem",
        };
        let text = if remedy.is_empty() { fact } else { format!("{fact}\nremedy: {remedy}") };
        _ = writeln!(
            stdout(),
            "{word:<8} {subject:<16} {}",
            printable(&text).replace('\n', &format!("\n{:26}", ""))
        );
        problems.extend((grade == Grade::Problem).then_some(subject));
    };
    for check in [
        machine::toolchain,
        machine::symboliser,
        machine::core_dumps,
        machine::processors,
        machine::limits,
        machine::confinement,
    ] {
        print(check());
    }
    if let Some(path) = &options.target {
        let choices = options.run_args.choices(Some(path)).map_err(UsageError)?;
        for configured in &choices.spec_for(path).seeds {
            seeds.extend(seeds::read_for(name.as_deref(), configured.as_ref()).map_err(UsageError)?);
        }
        let replayer = setup(&choices, None, &Conditions::none()).map(|setup| setup.replayer);
        target::check_target(replayer, seeds, &mut print)?;
    }
    ensure!(problems.is_empty(), "fuzzing cannot work until this is mended: {}", problems.join(", "));
    Ok(Outcome::Clean)
}
