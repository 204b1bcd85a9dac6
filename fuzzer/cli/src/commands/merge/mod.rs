//! `kraken merge` picks the fewest inputs that have the coverage of all, for a folder or within a store.

mod recorded;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_coverage::{CoverageMeter, wanted_by_added_feedback};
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
use kraken_targets::discovery::{self, ProjectTarget};
use kraken_targets::forkserver::measurement::EdgeNumbering;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::Choices;
use kraken_targets::usage_error::UsageError;
use kraken_workdir::{Status, Workspace, seeds};
use libafl_kraken::limits::MAX_WORKERS;
use log::warn;
use recorded::Recorded;

use crate::args::run_args::{RunArgs, setup_build};
use crate::args::source::{fetch_seeds, fetch_seeds_and_status};
use crate::args::store::StoreArgs;
use crate::args::values::{cpus, file_name, up_to};
use crate::outcome::Outcome;
use crate::ui::start_progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken merge ./target -i work -i old-corpus -o corpus
  kraken merge ./program -i samples -o seeds -- --parse @@
  kraken merge out -i work -o corpora
  kraken merge ./target --sync s3://bucket/campaign")]
pub(crate) struct Options {
    /// A harness or a program built with kraken-cc, or a project's folder of them
    target: PathBuf,
    /// Inputs: a folder, a work folder, a file, a zip archive or the URL of a store; may be repeated. They are never
    /// changed
    #[arg(short = 'i', long, value_name = "PATH", required_unless_present = "sync", num_args = 1..)]
    inputs: Vec<PathBuf>,
    /// The folder for the result. What it already holds stays, and counts
    #[arg(short = 'o', long, value_name = "DIR", required_unless_present = "sync")]
    output: Option<PathBuf>,
    /// Instead, compact this store in place. Nodes may be running
    #[arg(long, value_name = "URL", conflicts_with_all = ["inputs", "output"])]
    sync: Option<String>,
    /// Drop the inputs that this build does not need, though other builds in the store may
    #[arg(long, requires = "sync", conflicts_with_all = ["inputs", "output"])]
    only_this_build: bool,
    /// Go on even if the target reaches much less than the corpus is known to reach
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    store: StoreArgs,
    /// The processes to run [default: the CPUs that this process may use]
    #[arg(short = 'j', long = "jobs", value_name = "N", value_parser = up_to(MAX_WORKERS))]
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

fn read_inputs(options: &Options, target: &str, output: &Path) -> Result<Inputs> {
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
        // A project's inputs may have a folder for each target, as its merge leaves them.
        let path = &Some(path.join(target))
            .filter(|own| options.target.is_dir() && own.is_dir())
            .unwrap_or(path.clone());
        let (seeds, status) = fetch_seeds_and_status(target, path, options.store.access())?;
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

/// The number of edges that `candidates` reach together.
fn edges_of<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> usize {
    let features = candidates.into_iter().flat_map(|candidate| &candidate.features);
    BTreeSet::from_iter(features.filter_map(|feature| feature.edge())).len()
}

/// One build that inputs are measured on.
struct Measured {
    replayer: Replayer,
    info: TargetInfo,
    /// Its id in a store.
    id: String,
}

impl Measured {
    fn open(path: &Path, choices: &Choices, recorded: &Recorded) -> Result<Self> {
        let replayer =
            setup_build(choices, path, &recorded.conditions_for(path)).map_err(UsageError)?.replayer;
        let info = TargetInfo::take(&replayer.target).map_err(UsageError)?;
        Ok(Self { id: build_id(&replayer.target, info)?, info, replayer })
    }

    fn meter<'a>(&'a self, options: &Options, domains: &'a [Domain]) -> CoverageMeter<'a> {
        let processes = options.processes.unwrap_or_else(cpus);
        CoverageMeter { replayer: &self.replayer, processes, traces: false, domains, start_progress }
    }
}

pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let store = options.sync.as_deref().map(Address::parse).transpose().map_err(UsageError)?;
    let access = options.store.access();
    let choices = &options.run_args.choices(None).map_err(UsageError)?;
    if !options.target.is_dir() {
        let name = file_name(&options.target);
        let store = store.map(|address| address_for(&name, &address, access)).transpose()?;
        let builds = std::slice::from_ref(&options.target);
        return merge(options, &name, builds, choices, store, options.output.clone())
            .map(|()| Outcome::Clean);
    }
    let targets = discovery::find(&options.target, &choices.config).map_err(UsageError)?;
    let mut failed = Vec::new();
    for ProjectTarget { name, builds, .. } in &targets {
        let paths = Vec::from_iter(builds.iter().map(|build| build.path.clone()));
        let store = store.as_ref().map(|address| address.of_target(name));
        let output = options.output.as_ref().map(|folder| folder.join(name));
        if let Err(error) = merge(options, name, &paths, choices, store, output) {
            warn!("{name} is not merged: {error:#}");
            failed.push(&**name);
        }
    }
    ensure!(failed.is_empty(), "these targets are not merged: {}", failed.join(", "));
    Ok(Outcome::Clean)
}

/// Keeps what any build of the target called `name` needs, in its `store` or else in the folder `output`.
fn merge(
    options: &Options,
    name: &str,
    paths: &[PathBuf],
    choices: &Choices,
    store: Option<Address>,
    output: Option<PathBuf>,
) -> Result<()> {
    let places = store.as_ref().map_or(options.inputs.clone(), |address| vec![address.to_string().into()]);
    let mut recorded = Recorded::read(name, &places, options.store.access());
    let builds =
        paths.iter().map(|path| Measured::open(path, choices, &recorded)).collect::<Result<Vec<_>>>()?;
    if options.force {
        recorded = Recorded::default();
    }
    let merged = match (store, output) {
        (Some(address), _) if options.only_this_build => compact(options, &builds, &address, &recorded),
        // Each build has a vote of its own.
        (Some(address), _) => {
            builds.chunks(1).try_for_each(|build| compact(options, build, &address, &recorded))
        }
        (None, output) => output.iter().try_for_each(|folder| {
            builds.iter().try_for_each(|build| copy(options, name, build, folder, &recorded))
        }),
    };
    builds.into_iter().for_each(|build| build.replayer.target.close());
    merged
}

/// Keeps what any of `builds` needs, in the name of the first.
fn compact(options: &Options, builds: &[Measured], address: &Address, recorded: &Recorded) -> Result<()> {
    let build = &builds[0].id;
    let compaction = Compaction::begin(address, options.store.access())?;
    let read = compaction.inputs.len();
    let domains = scored_domains(&compaction.status());
    let mut needed = BTreeSet::new();
    for build in builds {
        let (candidates, failing) =
            measure(build.meter(options, &domains), build.info, &compaction.inputs, 0)?;
        // A compaction leaves out the latest batches, which may hold the rest of the known coverage.
        if read > 0 && recorded.check(build, edges_of(&candidates), true).is_err() {
            let all = fetch_seeds("", address.to_string().as_ref(), options.store.access())?;
            let (all, _) = measure(build.meter(options, &[]), build.info, &all, 0)?;
            recorded.check(build, edges_of(&all), true)?;
        }
        if !failing.is_empty() {
            warn!("{} inputs fail on this build, and are kept", failing.len());
        }
        needed.extend(failing.into_iter().chain(select(&candidates, 0)));
    }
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

fn copy(options: &Options, name: &str, build: &Measured, folder: &Path, recorded: &Recorded) -> Result<()> {
    let Inputs { inputs, kept, domains } = read_inputs(options, name, folder).map_err(UsageError)?;
    let (candidates, failing) = measure(build.meter(options, &domains), build.info, &inputs, kept)?;
    recorded.check(build, edges_of(&candidates), false)?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let failures = failing.len();
    let chosen = select(&candidates, kept);
    let writer = AtomicWriter { folder: folder.into(), mode: 0o666 };
    chosen.iter().try_for_each(|&index| {
        writer.write_beside(&folder.join(name_of(&inputs[index])), &inputs[index]).map(drop)
    })?;

    let result = || (0..kept).chain(chosen.iter().copied());
    let edges = edges_of(result().map(|index| &candidates[index]));
    let bytes: usize = result().map(|index| inputs[index].len()).sum();
    if failures > 0 {
        warn!(
            "{failures} inputs fail and are not added: `kraken fuzz` with the same -i makes findings of them"
        );
    }
    eprintln!(
        "added {} of {} inputs: {} has {} files, {bytes} bytes and {edges} edges",
        chosen.len(),
        inputs.len() - kept,
        shell_word(folder),
        kept + chosen.len()
    );
    Ok(())
}
