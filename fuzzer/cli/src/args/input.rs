//! The arguments that name one input, or one finding, and the target to run it on.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kraken_targets::conditions::{Conditions, Setup};
use kraken_targets::discovery::{self, NamedBuilds, ProjectTarget};
use kraken_targets::inputs::stored;
use kraken_targets::replay::Replayer;
use kraken_triage::probe::Build;
use kraken_triage::reproducer::{Reproducer, slices};
use kraken_workdir::{Finding, Sighting, Signature, Workspace};
use log::warn;

use super::run_args::{RunArgs, setup, setup_build};
use super::source::{Source, default_folder};
use super::store::StoreArgs;

/// Names one input, and what to run it on.
#[derive(Debug, clap::Args)]
pub(crate) struct InputArgs {
    /// A finding's id, the start of one, or its folder; or any input file, or for `repro` a folder of them
    #[arg(value_name = "ID|FILE")]
    input: PathBuf,
    /// The work folder, or the URL of a store [default: the folder that the file is in, or the default one]
    #[arg(short = 'o', long = "work", value_name = "WORK|URL")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// The target to run, or a project's folder of targets [default: the one that showed the finding, or the one last fuzzed]
    #[arg(long, value_name = "PATH")]
    target: Option<PathBuf>,
    #[command(flatten)]
    run_args: RunArgs,
}

/// The input that [`InputArgs`] names, and the means to run it.
#[derive(Debug)]
pub(crate) struct NamedInput {
    pub setup: Setup,
    pub path: PathBuf,
    pub input: Vec<u8>,
    /// The finding that the input belongs to, if any.
    pub finding: Option<Finding>,
    /// The inputs that must run before it in the same process.
    pub earlier: Vec<Vec<u8>>,
}

impl NamedInput {
    /// Finds an input that fails, a reproducer on which it does, and its signature. Of a finding it is the shortest that shows the bug,
    /// if need be with only the variables that it had.
    pub(crate) fn find_failure(&self) -> Result<Option<(Reproducer, Vec<u8>, Signature)>> {
        let Setup { replayer, exact_replayer, .. } = &self.setup;
        let mut reproducer = Reproducer::start(replayer.clone())?;
        if let Some(finding) = &self.finding {
            for replayer in [replayer].into_iter().chain(finding.conditions().map(|_| exact_replayer)) {
                reproducer.replayer = replayer.clone();
                if let Some((input, signature)) = reproducer.shortest_failing(finding) {
                    return Ok(Some((reproducer, input, signature)));
                }
            }
            reproducer.replayer = replayer.clone();
        }
        let signature = reproducer.run(&slices(&self.earlier), &self.input)?.signatures().first().cloned();
        Ok(signature.map(|signature| (reproducer, self.input.clone(), signature)))
    }

    /// Tells the user which of a finding's conditions could not be had, once its input has passed.
    pub(crate) fn warn_of_doubts(&self) {
        let refusal = self.setup.doubt_of_refusal(&slices(&self.earlier), &self.input);
        refusal.iter().for_each(|refusal| warn!("{refusal}"));
        let target = self.setup.replayer.target.path();
        let recorded = self.finding.as_ref().and_then(Finding::conditions);
        if let Some(own) =
            recorded.filter(|own| !own.target.is_empty() && !target.ends_with(own.target_name()))
        {
            warn!("it was found in {}, and {} may be another program", own.target, target.display());
        }
        self.setup
            .doubts
            .iter()
            .for_each(|doubt| warn!("the finding's conditions cannot all be had: {doubt}"));
    }
}

impl InputArgs {
    /// Opens the campaign that `-o` names, or else the work folder that holds the input, or else the default one.
    fn source(&self) -> Result<Source> {
        let enclosing_folder = || {
            std::fs::canonicalize(&self.input).ok()?.ancestors().find_map(|path| Workspace::open(path).ok())
        };
        match &self.folder {
            Some(named) => Source::open(named, self.store.access()),
            None => {
                enclosing_folder().map_or_else(|| Workspace::open(&default_folder()?), Ok).map(Source::Folder)
            }
        }
    }

    /// The folder that the user has named, if it holds plain inputs and is no finding's.
    pub(crate) fn folder_of_inputs(&self) -> Option<&Path> {
        let is_in_findings = || {
            std::fs::canonicalize(&self.input).is_ok_and(|path| path.with_file_name("").ends_with("findings"))
        };
        let has = |name| self.input.join(name).is_file();
        let is_finding =
            [has("input"), has("finding.json"), is_in_findings()].iter().filter(|&&sign| sign).count() >= 2;
        (self.input.is_dir() && !is_finding).then_some(&self.input)
    }

    /// The builds on which the inputs of that folder are run. A project's each have the name of their target.
    pub(crate) fn replayers(&self) -> Result<Vec<(Option<String>, Replayer)>> {
        let named = self.target.as_deref();
        let choices = self.run_args.choices(named)?;
        if let Some(folder) = named.filter(|named| named.is_dir()) {
            let mut replayers = Vec::new();
            let targets = discovery::find(folder, &choices.config)?;
            for ProjectTarget { name, builds, .. } in
                targets.iter().filter(|target| self.input.join(&target.name).is_dir())
            {
                for build in builds {
                    replayers.push((
                        Some(name.clone()),
                        setup_build(&choices, &build.path, &Conditions::none())?.replayer,
                    ));
                }
            }
            return Ok(replayers);
        }
        let latest = match self.source() {
            Err(error) if self.folder.is_some() => return Err(error),
            Ok(source) if self.folder.is_some() || named.is_none() => source.conditions(named)?,
            _ => named
                .map(|_| Conditions::none())
                .context("no target to run: give --target, or a work folder with -o")?,
        };
        Ok(vec![(None, setup(&choices, None, &latest)?.replayer)])
    }

    /// Finds the input's file. The campaign is needed only if the user gave a finding's id.
    fn path(&self, source: &mut Result<Source>) -> Result<PathBuf> {
        if let Some(path) =
            [self.input.clone(), self.input.join("input")].into_iter().find(|path| path.is_file())
        {
            return Ok(path);
        }
        if let Some(finding) = Finding::open(&self.input) {
            finding.input()?;
        }
        let name = self.input.to_string_lossy();
        let source = match source {
            Ok(source) => source,
            Err(error) => bail!("{name} is not a file, and {error}: name the finding's with -o"),
        };
        let finding = source.finding(&name)?;
        finding.input().map(|_| finding.path.join("input"))
    }

    /// The target that the user has named. Of a folder, it is the build that showed the finding whose input is at `path`.
    fn named_target(&self, source: &mut Result<Source>, path: &Path) -> Result<Option<PathBuf>> {
        let Some(folder) = self.target.as_deref().filter(|target| target.is_dir()) else {
            return Ok(self.target.clone());
        };
        let findings = source.as_mut().map_or(Ok(Vec::new()), Source::findings)?;
        let own = std::fs::canonicalize(path.with_file_name(""))?;
        let mut sightings = findings.iter().flat_map(|finding| &finding.seen_in);
        let Sighting { target, build, .. } = sightings
            .find(|sighting| sighting.path.canonicalize().is_ok_and(|path| path == own))
            .context("--target may be a folder only for a finding: name one of the files in it")?;
        let builds = NamedBuilds::of(folder)?;
        let found = builds.path(target, build.as_deref());
        Ok(Some(found.with_context(|| format!("{} has no build of {target}", folder.display()))?.into()))
    }

    /// Reads the input, and opens the target to run it on.
    pub(crate) fn resolve(&self) -> Result<NamedInput> {
        let mut source = self.source();
        let path = self.path(&mut source)?;
        let belongs_to_finding = path.ends_with("input") && path.with_file_name("finding.json").exists();
        let finding =
            belongs_to_finding.then(|| Finding::open(std::path::absolute(&path).ok()?.parent()?)).flatten();
        let recorded = finding.as_ref().and_then(Finding::conditions);
        let named = self.named_target(&mut source, &path)?;
        let named = named.as_deref();
        let latest = match source {
            // Each finding of a project has its own conditions, and no other target can stand in for its own.
            Ok(source) if source.is_project() && recorded.is_some() => {
                let own = recorded.clone().unwrap_or_default();
                if named.is_none() && matches!(source, Source::ProjectStore(..)) {
                    source.conditions(None)?
                } else {
                    own
                }
            }
            Err(error) if self.folder.is_some() => return Err(error),
            Err(_) if named.is_some() || recorded.is_some() => Conditions::none(),
            source => source
                .context("no target to run: give --target, or a work folder with -o")?
                .conditions(named)?,
        };
        let mut setup = setup(&self.run_args.choices(named)?, recorded.as_ref(), &latest)?;
        if recorded.is_none() {
            setup.doubts.clear();
        }
        Ok(NamedInput {
            setup,
            input: stored::read(&path).with_context(|| format!("cannot read {}", path.display()))?,
            earlier: finding.as_ref().map(Finding::earlier).unwrap_or_default(),
            path,
            finding,
        })
    }
}
