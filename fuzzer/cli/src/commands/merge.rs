//! `kraken merge` picks the fewest inputs that have the coverage of all, for a folder or within a store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_coverage::{Cover, Merger};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::{one_line, shell_word};
use kraken_sync::fleet::compaction::{Compacted, Compaction};
use kraken_sync::fleet::project::address_for;
use kraken_sync::node::build_id;
use kraken_sync::store::{Access, Address};
use kraken_targets::conditions::Conditions;
use kraken_targets::discovery::{self, ProjectTarget};
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::stored;
use kraken_targets::spec::Choices;
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Kind, target_file};
use kraken_workdir::{Status, Workspace, seeds};
use libafl_kraken::arguments::split;
use libafl_kraken::limits::MAX_WORKERS;
use log::warn;

use crate::args::run_args::{RunArgs, setup_build};
use crate::args::source::{Source, fetch_seeds};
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
    for path in &options.inputs {
        // A project's inputs may have a folder for each target, as its merge leaves them.
        let path = &Some(path.join(target))
            .filter(|own| options.target.is_dir() && own.is_dir())
            .unwrap_or(path.clone());
        others.extend(fetch_seeds(target, path, options.store.access())?);
        ensure!(
            place.is_none() || path.canonicalize().ok() != place,
            "{name} is an input, and those are never removed: give -o a new folder"
        );
    }
    let kept = inputs.len();
    inputs.iter().for_each(|input| _ = others.remove(input));
    inputs.extend(others);
    Ok(Inputs { inputs, kept })
}

/// What the campaigns that a corpus comes from have recorded: how they ran the target, and what they reached.
#[derive(Debug, Default)]
struct Recorded {
    /// The conditions of each campaign.
    conditions: Vec<Conditions>,
    /// The status of each campaign, or of each node of a store, with the name of its build.
    statuses: Vec<(String, Status)>,
}

impl Recorded {
    /// Reads those of `places` that are work folders or stores. Of a project's it takes the target called `name`.
    fn read(name: &str, places: &[impl AsRef<Path>], access: Access) -> Self {
        let mut recorded = Self::default();
        // What cannot be read is plain inputs, or gives its error when its inputs are read.
        for source in places.iter().flat_map(|place| Source::open(place.as_ref(), access)) {
            let mut targets = source.into_targets();
            let Some(mut source) = targets.remove(name).or_else(|| targets.remove("")) else { continue };
            recorded.conditions.extend(source.conditions(Some(name.as_ref())));
            match source.nodes() {
                Some(nodes) => {
                    recorded.statuses.extend(nodes.into_iter().map(|node| (node.build, node.status)))
                }
                None => {
                    recorded.statuses.extend(source.status().map(|status| (status.build.clone(), status)))
                }
            }
        }
        recorded
    }

    /// The conditions for the target at `path`: those of a campaign on its name, or else the first that fit it.
    fn conditions_for(&self, path: &Path) -> Conditions {
        let is_program = target_file::intended_kind(path) == Some(Kind::Program);
        let fitting = self.conditions.iter().filter(|conditions| is_program || !conditions.names_input());
        let has_other_name = |conditions: &&Conditions| !path.ends_with(conditions.target_name());
        fitting.min_by_key(has_other_name).cloned().unwrap_or_else(Conditions::none)
    }
}

/// Opens the build at `path`, to run under the conditions that have been `recorded` for it.
fn open(options: &Options, path: &Path, choices: &Choices, recorded: &Recorded) -> Result<Merger> {
    let replayer = setup_build(choices, path, &recorded.conditions_for(path)).map_err(UsageError)?.replayer;
    let info = TargetInfo::take(&replayer.target).map_err(UsageError)?;
    let processes = options.processes.unwrap_or_else(cpus);
    let known = if options.force { Vec::new() } else { recorded.statuses.clone() };
    Ok(Merger { id: build_id(&replayer.target, info)?, info, replayer, known, processes, start_progress })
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
    let recorded = Recorded::read(name, &places, options.store.access());
    let builds =
        paths.iter().map(|path| open(options, path, choices, &recorded)).collect::<Result<Vec<_>>>()?;
    let merged = match (store, output) {
        (Some(address), _) if options.only_this_build => compact(options, &builds, &address),
        // Each build has a vote of its own.
        (Some(address), _) => builds.chunks(1).try_for_each(|build| compact(options, build, &address)),
        (None, output) => output
            .iter()
            .try_for_each(|folder| builds.iter().try_for_each(|build| copy(options, name, build, folder))),
    };
    builds.into_iter().for_each(|build| build.replayer.target.close());
    merged
}

/// Keeps what any of `builds` needs, in the name of the first.
fn compact(options: &Options, builds: &[Merger], address: &Address) -> Result<()> {
    let build = &builds[0].id;
    let compaction = Compaction::begin(address, options.store.access())?;
    let read = compaction.inputs.len();
    let mut needed = BTreeSet::new();
    for build in builds {
        let Cover { chosen, failing, edges } = build.cover(&compaction.inputs, 0)?;
        // A compaction leaves out the latest batches, which may hold the rest of the known coverage.
        if read > 0 && build.check(edges, true).is_err() {
            let all = fetch_seeds("", address.to_string().as_ref(), options.store.access())?;
            build.check(build.cover(&all, 0)?.edges, true)?;
        }
        if !failing.is_empty() {
            warn!("{} inputs fail on this build, and are kept", failing.len());
        }
        needed.extend(failing.into_iter().chain(chosen));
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

fn copy(options: &Options, name: &str, build: &Merger, folder: &Path) -> Result<()> {
    let Inputs { inputs, kept } = read_inputs(options, name, folder).map_err(UsageError)?;
    let Cover { chosen, failing, edges } = build.cover(&inputs, kept)?;
    build.check(edges, false)?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let failures = failing.len();
    let writer = AtomicWriter { folder: folder.into(), mode: 0o666 };
    chosen.iter().try_for_each(|&index| {
        stored::write_beside(&writer, &folder.join(name_of(&inputs[index])), &inputs[index]).map(drop)
    })?;

    let bytes: usize =
        (0..kept).chain(chosen.iter().copied()).map(|index| split(&inputs[index]).0.len()).sum();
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
