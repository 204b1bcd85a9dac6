//! The campaign that a command is about: the one in a work folder, or a whole fleet in a store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kraken_builder::rust::find_fuzz_crate;
use kraken_os::text::shell_word;
use kraken_sync::fleet::Fleet;
use kraken_sync::fleet::project::{Fleets, address_for};
use kraken_sync::format::runs::NodeStatus;
use kraken_sync::store::{Access, Address};
use kraken_targets::conditions::Conditions;
use kraken_targets::usage_error::UsageError;
use kraken_workdir::{
    Finding, Sample, StateRecord, Status, TargetStatus, Workspace, project_total, same_bug, seeds,
};

use super::store::StoreArgs;
use super::values::{DEFAULT_FOLDER, file_name};

/// The arguments that name a campaign.
#[derive(Debug, clap::Args)]
pub(crate) struct SourceArgs {
    /// The work folder, or the URL of a store [default: kraken-work, or that of `kraken cargo`]
    #[arg(value_name = "WORK|URL")]
    campaign: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
}

impl SourceArgs {
    /// Opens the campaign that the arguments name.
    pub(crate) fn open(&self) -> Result<Source> {
        Source::open(&self.campaign.clone().map_or_else(default_folder, Ok)?, self.store.access())
    }

    /// Like [`Self::open`]. If the argument is no path but the id of a finding in the default folder, it returns both.
    pub(crate) fn open_or_name(&self) -> Result<(Source, Option<String>)> {
        self.open().map(|source| (source, None)).or_else(|error| {
            let in_default = || {
                let name = self.campaign.as_ref().filter(|path| !path.exists())?.to_str()?;
                let mut source = Source::open(&default_folder().ok()?, self.store.access()).ok()?;
                source.finding(name).ok().map(|_| (source, Some(name.into())))
            };
            in_default().ok_or(error)
        })
    }
}

/// Finds the work folder that `kraken fuzz` makes by default, or else the only one that `kraken cargo` has made.
pub(crate) fn default_folder() -> Result<PathBuf> {
    let fuzz_crate = find_fuzz_crate(None).ok().filter(|_| Workspace::open(DEFAULT_FOLDER.as_ref()).is_err());
    let entries =
        fuzz_crate.into_iter().flat_map(|folder| folder.join(DEFAULT_FOLDER).read_dir()).flatten().flatten();
    let mut folders =
        Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| Workspace::open(path).is_ok()));
    folders.sort();
    if folders.len() > 1 {
        let names = Vec::from_iter(folders.iter().map(|folder| shell_word(folder))).join(", ");
        bail!(UsageError(anyhow!("there are several work folders: name one of {names}")));
    }
    Ok(folders.pop().unwrap_or(DEFAULT_FOLDER.into()))
}

/// A campaign that is open for reading.
pub(crate) enum Source {
    /// One machine's campaign, on one target or on a project.
    Folder(Workspace),
    /// The campaigns on one target of all the nodes that sync with one store.
    Fleet(Box<Fleet>),
    /// The same for each target of the project whose store has this address.
    ProjectStore(Address, BTreeMap<String, Fleet>),
}

/// The findings of `fleet`, whose target is called `name`.
fn findings_of(name: &str, fleet: &mut Fleet) -> Result<Vec<Finding>> {
    Ok(fleet.findings()?.into_iter().map(|finding| finding.seen_in_target(name)).collect())
}

impl Source {
    /// Opens a store if it is given a URL, and otherwise a work folder.
    pub(crate) fn open(path_or_url: &Path, access: Access) -> Result<Self> {
        let Some(address) = Address::of(path_or_url).map_err(UsageError)? else {
            return Ok(Self::Folder(Workspace::open(path_or_url).map_err(UsageError)?));
        };
        Ok(match Fleets::open(&address, access)? {
            Fleets::Single(fleet) => Self::Fleet(fleet),
            Fleets::Project(fleets) => Self::ProjectStore(address, fleets),
        })
    }

    /// Whether it is a project's, and not a single target's.
    pub(crate) fn is_project(&self) -> bool {
        match self {
            Self::Folder(workspace) => workspace.single().is_none(),
            Self::Fleet(_) => false,
            Self::ProjectStore(..) => true,
        }
    }

    /// Splits a project's campaign into those of its targets. A single target's has an empty name.
    pub(crate) fn into_targets(self) -> BTreeMap<String, Self> {
        match self {
            Self::Folder(workspace) if workspace.single().is_none() => {
                workspace.targets().into_iter().map(|(name, target)| (name, Self::Folder(target))).collect()
            }
            Self::ProjectStore(_, fleets) => {
                fleets.into_iter().map(|(name, fleet)| (name, Self::Fleet(fleet.into()))).collect()
            }
            single => [(String::new(), single)].into(),
        }
    }

    /// Where the findings are, for a message.
    pub(crate) fn findings_location(&self) -> String {
        match self {
            Self::Folder(workspace) => workspace.path().join("findings").display().to_string(),
            Self::Fleet(fleet) => fleet.address().to_string(),
            Self::ProjectStore(address, _) => address.to_string(),
        }
    }

    /// Reads a store again, but gives up quietly once `stop` is set.
    pub(crate) fn refresh_unless(&mut self, stop: &Arc<AtomicBool>) -> Result<()> {
        match self {
            Self::Folder(_) => Ok(()),
            Self::Fleet(fleet) => fleet.refresh_unless(stop),
            Self::ProjectStore(_, fleets) => {
                fleets.values_mut().try_for_each(|fleet| fleet.refresh_unless(stop))
            }
        }
    }

    /// The campaign's status, with that of each target. A fleet's is summed over its nodes.
    pub(crate) fn status(&mut self) -> Result<Status> {
        let findings = if matches!(self, Self::ProjectStore(..)) { self.findings()? } else { Vec::new() };
        let as_target = |name: &str, status: &Status| TargetStatus::alone(name, &status.build, status);
        match self {
            Self::Folder(workspace) => workspace.status(),
            Self::Fleet(fleet) => {
                let status = fleet.status();
                Ok(Status { targets: vec![as_target(status.name(), &status)], ..status })
            }
            Self::ProjectStore(address, fleets) => {
                let target = |(name, fleet): (&String, &Fleet)| {
                    as_target(
                        name,
                        &Status { findings: Finding::count_in(&findings, name), ..fleet.status() },
                    )
                };
                let targets: Vec<TargetStatus> = fleets.iter().map(target).collect();
                let own = Status {
                    running: targets.iter().any(|target| target.status.running),
                    target: address.to_string(),
                    seconds: targets.iter().map(|target| target.status.seconds).sum(),
                    findings: findings.len() as u64,
                    ..Status::default()
                };
                Ok(project_total(own, targets))
            }
        }
    }

    /// The status of each node, if it is the store of one target.
    pub(crate) fn nodes(&self) -> Option<Vec<NodeStatus>> {
        if let Self::Fleet(fleet) = self { Some(fleet.nodes()) } else { None }
    }

    /// The metrics over time. A store keeps none.
    pub(crate) fn history(&self) -> Option<Vec<Sample>> {
        if let Self::Folder(workspace) = self { Some(workspace.history()) } else { None }
    }

    /// Reads the campaign's findings.
    pub(crate) fn findings(&mut self) -> Result<Vec<Finding>> {
        match self {
            Self::Folder(workspace) => workspace.findings(),
            Self::Fleet(fleet) => findings_of(fleet.status().name(), fleet),
            Self::ProjectStore(_, fleets) => {
                let each = fleets.iter_mut().map(|(name, fleet)| findings_of(name, fleet));
                Ok(same_bug::merge(each.collect::<Result<Vec<_>>>()?.concat()))
            }
        }
    }

    /// Finds the one finding whose id is or begins with `name`.
    pub(crate) fn finding(&mut self, name: &str) -> Result<Finding> {
        let mut findings = self.findings()?;
        // The id of a second harness's finding may begin with the whole id of the first's.
        let is_whole = findings.iter().any(|finding| finding.id == name);
        findings.retain(|finding| {
            if is_whole { finding.id == name } else { finding.ids().any(|id| id.starts_with(name)) }
        });
        ensure!(
            findings.len() <= 1,
            "{} findings begin with {name}: `kraken findings` lists them",
            findings.len()
        );
        findings.pop().with_context(|| {
            format!("{name} is neither a file nor a finding in {}", self.findings_location())
        })
    }

    /// Gives `finding` this `record`, in every build and target that has it.
    pub(crate) fn set_state(&mut self, finding: &Finding, record: &StateRecord) -> Result<()> {
        let ids = Vec::from_iter(finding.ids());
        match self {
            Self::Folder(_) => finding.seen_in.iter().try_for_each(|sighting| record.save(&sighting.path)),
            Self::Fleet(fleet) => fleet.set_state(&ids, record),
            Self::ProjectStore(_, fleets) => {
                // Two targets may have one id for different bugs, which the list then tells apart by a suffix.
                let plain_id = finding.id.split('.').next().unwrap_or_default().to_owned();
                let ids = [&ids[..], &[&plain_id]].concat();
                let mut showing =
                    fleets.iter_mut().filter(|(name, _)| finding.targets().contains(name.as_str()));
                showing.try_for_each(|(_, fleet)| fleet.set_state(&ids, record))
            }
        }
    }

    /// Reads every input of the campaign's corpus.
    pub(crate) fn into_corpus(self) -> Result<Vec<Vec<u8>>> {
        match self {
            Self::Folder(workspace) => seeds::read(workspace.path()),
            Self::Fleet(fleet) => fleet.into_corpus(),
            Self::ProjectStore(_, fleets) => {
                let each = fleets.into_values().map(Fleet::into_corpus);
                Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
            }
        }
    }

    /// The [conditions](Self::conditions) that can stand in for a finding's own. A campaign on several builds has none.
    pub(crate) fn stand_in(&self, named: Option<&Path>) -> Result<Option<Conditions>> {
        match self {
            Self::Folder(workspace) if workspace.has_parts() => Ok(None),
            _ => Ok(Some(self.conditions(named)?).filter(|_| !self.is_project())),
        }
    }

    /// The conditions of the campaign's latest run. In a project, they are those of the target that the user has `named`.
    /// Others can write to a store, so a store never chooses what is run, and the user must have named a target there too.
    pub(crate) fn conditions(&self, named: Option<&Path>) -> Result<Conditions> {
        let name = named.map(file_name);
        let status = match self {
            Self::Folder(workspace) => {
                let of_target = || {
                    let name = name.context("a project has several targets: name one with --target")?;
                    let folder = workspace.targets().get(&name).and_then(Workspace::single).cloned();
                    folder.map_or_else(|| Ok(Conditions::none()), |folder| folder.conditions())
                };
                return workspace.single().map_or_else(of_target, |folder| folder.conditions());
            }
            Self::Fleet(fleet) => fleet.status(),
            Self::ProjectStore(_, fleets) => {
                name.and_then(|name| fleets.get(&name)).map(Fleet::status).unwrap_or_default()
            }
        };
        ensure!(named.is_some(), "a store holds no target: give --target");
        let Status { suffix, timeout_seconds, rss_limit_mb, .. } = status;
        Ok(Conditions::basic(String::new(), Vec::new(), suffix, timeout_seconds, rss_limit_mb).redacted())
    }
}

/// Reads the seeds in a store if `path_or_url` is a URL, and otherwise those at that path. Of a project it reads only
/// those of the target called `name`, if the project has that.
pub(crate) fn fetch_seeds(name: &str, path_or_url: &Path, access: Access) -> Result<Vec<Vec<u8>>> {
    let Some(address) = Address::of(path_or_url)? else { return seeds::read_for(Some(name), path_or_url) };
    Source::open(address_for(name, &address, access)?.to_string().as_ref(), access)?.into_corpus()
}
