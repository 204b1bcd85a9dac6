//! `kraken merge`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kraken_campaign::corpus::name_of;
use kraken_campaign::drafts::Drafts;
use kraken_campaign::folder::Folder;
use kraken_campaign::replay::Replayer;
use kraken_campaign::settings::MAX_WORKERS;
use kraken_campaign::survey::Survey;
use kraken_campaign::text::shell_word;

use crate::conditions::Conditions;
use crate::coverage::{Candidate, Gauge, Numbering, select};
use crate::display::warn;
use crate::options::{cpus, up_to};
use crate::{Outcome, UsageError, seeds};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken merge ./target -i work -i old-corpus -o corpus
  kraken merge ./program -i samples -o seeds -- --parse @@")]
pub(crate) struct Options {
    /// A harness or a program built with kraken-cc
    target: PathBuf,
    /// Inputs: a folder, a work folder, a file or a zip archive; may be repeated. They are never changed
    #[arg(short = 'i', value_name = "PATH", required = true, num_args = 1..)]
    inputs: Vec<PathBuf>,
    /// The folder for the result. What it already holds stays, and counts
    #[arg(short = 'o', value_name = "DIR")]
    output: PathBuf,
    /// The processes to run [default: the CPUs that this process may use]
    #[arg(short = 'j', value_name = "N", value_parser = up_to(MAX_WORKERS))]
    processes: Option<usize>,
    #[command(flatten)]
    conditions: Conditions,
}

/// The target, all inputs, and how many of them come first since they are in the result already.
fn prepare(options: &Options) -> Result<(Replayer, Vec<Vec<u8>>, usize)> {
    let (replayer, name) = (options.conditions.apply(Some(&options.target), None)?, options.output.display());
    Survey::take(&replayer.target)?;
    ensure!(
        Folder::open(&options.output).is_err(),
        "{name} is a work folder: give -o a folder for plain inputs"
    );
    ensure!(!options.output.is_file(), "{name} is a file: give -o a folder");
    let mut inputs =
        if options.output.exists() { seeds::read(&options.output, &mut warn)? } else { Vec::new() };
    let (mut others, place) = (BTreeSet::new(), options.output.canonicalize().ok());
    for path in &options.inputs {
        others.extend(seeds::read(path, &mut warn)?);
        ensure!(
            place.is_none() || path.canonicalize().ok() != place,
            "{name} is an input, and those are never removed: give -o a new folder"
        );
    }
    let kept = inputs.len();
    inputs.iter().for_each(|input| _ = others.remove(input));
    inputs.extend(others);
    Ok((replayer, inputs, kept))
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let (replayer, inputs, kept) = prepare(options).map_err(UsageError)?;
    let folder = &options.output;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let (mut candidates, mut numbering) = (vec![Candidate::default(); inputs.len()], Numbering::default());
    let gauge =
        Gauge { replayer: &replayer, processes: options.processes.unwrap_or_else(cpus), traces: false };
    let failures = gauge.measure(&inputs, |index, measurement| {
        candidates[index] = Candidate { len: inputs[index].len(), features: numbering.features(measurement) };
    })?;
    let (chosen, drafts) = (select(&candidates, kept), Drafts { folder: folder.clone(), mode: 0o666 });
    chosen
        .iter()
        .try_for_each(|&index| drafts.write(&folder.join(name_of(&inputs[index])), &inputs[index]))?;

    let result = || (0..kept).chain(chosen.iter().copied());
    let edges: BTreeSet<u32> =
        result().flat_map(|index| &candidates[index].features).map(|feature| feature / 8).collect();
    let bytes: usize = result().map(|index| inputs[index].len()).sum();
    if failures > 0 {
        warn(format!(
            "{failures} inputs fail and are not added: `kraken fuzz` with the same -i makes findings of them"
        ));
    }
    eprintln!(
        "added {} of {} inputs: {} has {} files, {bytes} bytes and {} edges",
        chosen.len(),
        inputs.len() - kept,
        shell_word(folder),
        kept + chosen.len(),
        edges.len()
    );
    Ok(Outcome::Clean)
}
