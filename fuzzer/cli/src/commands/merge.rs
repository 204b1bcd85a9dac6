//! `kraken merge`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_campaign::inputs::corpus::name_of;
use kraken_campaign::target::forkserver::measurement::EdgeNumbering;
use kraken_campaign::target::info::TargetInfo;
use kraken_manager::coverage::{CoverageMeter, wanted_by_added_feedback};
use kraken_manager::seeds;
use kraken_manager::usage_error::UsageError;
use kraken_manager::workdir::{Status, Workspace};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::{one_line, shell_word};
use kraken_policy::feature::Domain;
use kraken_policy::holders::BestScores;
use kraken_policy::roles::Role;
use kraken_policy::set_cover::{Candidate, select};
use kraken_sync::fleet::compaction::{Compacted, Compaction};
use kraken_sync::fleet::project::address_for;
use kraken_sync::node::build_id;
use kraken_sync::store::Address;
use libafl_kraken::limits::MAX_WORKERS;
use log::warn;

use crate::args::run_args::RunArgs;
use crate::args::source::fetch_seeds_and_status;
use crate::args::store::StoreArgs;
use crate::args::values::{cpus, file_name, up_to};
use crate::outcome::Outcome;
use crate::ui::start_progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken merge ./target -i work -i old-corpus -o corpus
  kraken merge ./program -i samples -o seeds -- --parse @@
  kraken merge ./target --sync s3://bucket/campaign")]
pub(crate) struct Options {
    /// A harness or a program built with kraken-cc
    target: PathBuf,
    /// Inputs: a folder, a work folder, a file, a zip archive or the URL of a store; may be repeated. They are never
    /// changed
    #[arg(short = 'i', value_name = "PATH", required_unless_present = "sync", num_args = 1..)]
    inputs: Vec<PathBuf>,
    /// The folder for the result. What it already holds stays, and counts
    #[arg(short = 'o', value_name = "DIR", required_unless_present = "sync")]
    output: Option<PathBuf>,
    /// Instead, compact this store in place. Nodes may be running
    #[arg(long, value_name = "URL", conflicts_with_all = ["inputs", "output"])]
    sync: Option<String>,
    /// Drop the inputs that this build does not need, though other builds in the store may
    #[arg(long, requires = "sync", conflicts_with_all = ["inputs", "output"])]
    only_this_build: bool,
    #[command(flatten)]
    store: StoreArgs,
    /// The processes to run [default: the CPUs that this process may use]
    #[arg(short = 'j', value_name = "N", value_parser = up_to(MAX_WORKERS))]
    processes: Option<usize>,
    #[command(flatten)]
    run_args: RunArgs,
}

/// What is merged into a folder.
struct Inputs {
    inputs: Vec<Vec<u8>>,
    /// The number of them that the folder has already. Those come first.
    kept: usize,
    /// The domains of the scores for which their campaigns have kept some of them.
    domains: Vec<Domain>,
}

fn read_inputs(options: &Options, output: &Path) -> Result<Inputs> {
    ensure!(
        matches!(Address::of(output), Ok(None)),
        "-o takes a folder: compact a store with --sync URL alone"
    );
    let name = output.display();
    ensure!(Workspace::open(output).is_err(), "{name} is a work folder: give -o a folder for plain inputs");
    ensure!(!output.is_file(), "{name} is a file: give -o a folder");
    let mut inputs = if output.exists() { seeds::read(output)? } else { Vec::new() };
    let (mut others, place) = (BTreeSet::new(), output.canonicalize().ok());
    let mut domains = Vec::new();
    for path in &options.inputs {
        let (seeds, status) =
            fetch_seeds_and_status(&file_name(&options.target), path, options.store.access())?;
        others.extend(seeds);
        domains.extend(status.iter().flat_map(scored_domains));
        ensure!(
            place.is_none() || path.canonicalize().ok() != place,
            "{name} is an input, and those are never removed: give -o a new folder"
        );
    }
    let kept = inputs.len();
    inputs.iter().for_each(|input| _ = others.remove(input));
    inputs.extend(others);
    Ok(Inputs { inputs, kept, domains })
}

/// Returns each input's features, and the indices of the inputs that fail. The first `kept` stay in any case.
fn measure(
    meter: CoverageMeter,
    info: TargetInfo,
    inputs: &[Vec<u8>],
    kept: usize,
) -> Result<(Vec<Candidate>, BTreeSet<usize>)> {
    let mut candidates = vec![Candidate::default(); inputs.len()];
    let mut numbering = EdgeNumbering::default();
    let mut failing: BTreeSet<usize> = (0..inputs.len()).collect();
    let mut best_scores = BestScores::default();
    meter.measure(inputs, |index, measurement| {
        best_scores.add(index, inputs[index].len(), &measurement.scores);
        candidates[index] = Candidate { len: inputs[index].len(), features: numbering.features(measurement) };
        failing.remove(&index);
    })?;
    if !best_scores.is_empty() {
        let others = kept + select(&candidates, kept).len();
        best_scores.holders(others).into_iter().for_each(|index| candidates[index].pin(index));
    }
    if info.has_own_engine {
        let mut passing: Vec<usize> = (0..inputs.len()).filter(|index| !failing.contains(index)).collect();
        // A feedback wants the first input that shows it something new, so the short ones go first.
        passing.sort_by_key(|&index| (index >= kept, inputs[index].len()));
        let wanted = wanted_by_added_feedback(
            meter.replayer,
            passing.iter().map(|&index| &inputs[index][..]).collect(),
        )?;
        passing.retain(|&index| wanted.contains(&inputs[index]));
        passing.into_iter().for_each(|index| candidates[index].pin(index));
    }
    Ok((candidates, failing))
}

/// The domains of the scores for which the campaign that has this `status` has kept inputs.
fn scored_domains(status: &Status) -> Vec<Domain> {
    status.scoring_roles().filter_map(Role::domain).collect()
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let replayer = options.run_args.replayer(&options.target).map_err(UsageError)?;
    let info = TargetInfo::take(&replayer.target).map_err(UsageError)?;
    let meter = CoverageMeter {
        replayer: &replayer,
        processes: options.processes.unwrap_or_else(cpus),
        traces: false,
        domains: &[],
        start_progress,
    };
    if let Some(url) = &options.sync {
        let address = Address::parse(url).map_err(UsageError)?;
        let address = address_for(&file_name(&options.target), &address, options.store.access())?;
        compact(options, meter, info, &address)?;
    } else if let Some(folder) = &options.output {
        copy(options, meter, info, folder)?;
    }
    Ok(Outcome::Clean)
}

fn compact(options: &Options, meter: CoverageMeter, info: TargetInfo, address: &Address) -> Result<()> {
    let build = &build_id(&meter.replayer.target, info)?;
    let compaction = Compaction::begin(address, options.store.access())?;
    let read = compaction.inputs.len();
    let meter = CoverageMeter { domains: &scored_domains(&compaction.status()), ..meter };
    let (candidates, mut needed) = measure(meter, info, &compaction.inputs, 0)?;
    if !needed.is_empty() {
        warn!("{} inputs fail on this build, and are kept", needed.len());
    }
    needed.extend(select(&candidates, 0));
    let Compacted { kept, spared, other_builds, deleted, written } =
        compaction.finish(build, &needed, options.only_this_build)?;
    eprintln!("kept {kept} of {read} inputs in {address}, and put {deleted} objects into {written}");
    if spared > 0 {
        eprintln!(
            "{spared} of them are kept for other builds than {build}: merge with {} too, or give --only-this-build",
            one_line(&other_builds.join(", "))
        );
    }
    Ok(())
}

fn copy(options: &Options, meter: CoverageMeter, info: TargetInfo, folder: &Path) -> Result<()> {
    let Inputs { inputs, kept, domains } = read_inputs(options, folder).map_err(UsageError)?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let (candidates, failing) = measure(CoverageMeter { domains: &domains, ..meter }, info, &inputs, kept)?;
    let failures = failing.len();
    let chosen = select(&candidates, kept);
    let writer = AtomicWriter { folder: folder.into(), mode: 0o666 };
    chosen
        .iter()
        .try_for_each(|&index| writer.write(&folder.join(name_of(&inputs[index])), &inputs[index]))?;

    let result = || (0..kept).chain(chosen.iter().copied());
    let edges: BTreeSet<usize> =
        result().flat_map(|index| &candidates[index].features).filter_map(|feature| feature.edge()).collect();
    let bytes: usize = result().map(|index| inputs[index].len()).sum();
    if failures > 0 {
        warn!(
            "{failures} inputs fail and are not added: `kraken fuzz` with the same -i makes findings of them"
        );
    }
    eprintln!(
        "added {} of {} inputs: {} has {} files, {bytes} bytes and {} edges",
        chosen.len(),
        inputs.len() - kept,
        shell_word(folder),
        kept + chosen.len(),
        edges.len()
    );
    Ok(())
}
