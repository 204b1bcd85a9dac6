//! The campaign that a command is about: the one in a work folder, or a whole fleet in a store.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kraken_manager::conditions::Conditions;
use kraken_manager::seeds;
use kraken_manager::usage_error::UsageError;
use kraken_manager::workdir::{Finding, Sample, Status, WorkDir};
use kraken_sync::fleet::Fleet;
use kraken_sync::format::runs::NodeStatus;
use kraken_sync::store::{Access, Address};

use super::store::StoreArgs;

/// The arguments that name a campaign.
#[derive(Debug, clap::Args)]
pub(crate) struct SourceArgs {
    /// The work folder, or the URL of a store
    #[arg(value_name = "WORK|URL", default_value = super::values::DEFAULT_FOLDER)]
    campaign: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
}

impl SourceArgs {
    /// Opens the campaign that the arguments name.
    pub(crate) fn open(&self) -> Result<Source> {
        Source::open(&self.campaign, self.store.access())
    }
}

/// A campaign that is open for reading.
pub(crate) enum Source {
    /// One machine's campaign, in its work folder.
    Folder(WorkDir),
    /// The campaigns of all the nodes that sync with one store.
    Fleet(Box<Fleet>),
}

impl Source {
    /// Opens a store if it is given a URL, and otherwise a work folder.
    pub(crate) fn open(path_or_url: &Path, access: Access) -> Result<Self> {
        Ok(match Address::of(path_or_url).map_err(UsageError)? {
            Some(address) => Self::Fleet(Box::new(Fleet::open(&address, access)?)),
            None => Self::Folder(WorkDir::open(path_or_url).map_err(UsageError)?),
        })
    }

    /// Where the findings are, for a message.
    pub(crate) fn findings_location(&self) -> String {
        match self {
            Self::Folder(folder) => folder.findings().display().to_string(),
            Self::Fleet(fleet) => fleet.address().to_string(),
        }
    }

    /// The campaign's status. A fleet's is summed over its nodes.
    pub(crate) fn status(&self) -> Result<Status> {
        match self {
            Self::Folder(folder) => folder.status(),
            Self::Fleet(fleet) => Ok(fleet.status()),
        }
    }

    /// The status of each node, or `None` for a work folder.
    pub(crate) fn nodes(&self) -> Option<Vec<NodeStatus>> {
        if let Self::Fleet(fleet) = self { Some(fleet.nodes()) } else { None }
    }

    /// The metrics over time. A store keeps none.
    pub(crate) fn history(&self) -> Vec<Sample> {
        if let Self::Folder(folder) = self { folder.history() } else { Vec::new() }
    }

    /// Reads the campaign's findings.
    pub(crate) fn findings(&mut self) -> Result<Vec<Finding>> {
        match self {
            Self::Folder(folder) => folder.read_findings(),
            Self::Fleet(fleet) => fleet.findings(),
        }
    }

    /// Reads every input of the campaign's corpus.
    pub(crate) fn into_corpus(self) -> Result<Vec<Vec<u8>>> {
        match self {
            Self::Folder(folder) => seeds::read(&folder.corpus()),
            Self::Fleet(fleet) => fleet.into_corpus(),
        }
    }

    /// The conditions of the campaign's latest run. Others can write to a store, so a store never chooses what is run,
    /// and the user must have `named` a target.
    pub(crate) fn conditions(&self, named: Option<&Path>) -> Result<Conditions> {
        if let Self::Folder(folder) = self {
            return folder.conditions();
        }
        ensure!(named.is_some(), "a store holds no target: give --target");
        let Status { timeout_seconds, rss_limit_mb, .. } = self.status()?;
        Ok(Conditions::basic(String::new(), Vec::new(), String::new(), timeout_seconds, rss_limit_mb))
    }
}

/// Reads the seeds in a store if `path_or_url` is a URL, and otherwise those at that path.
pub(crate) fn fetch_seeds(path_or_url: &Path, access: Access) -> Result<Vec<Vec<u8>>> {
    fetch_seeds_and_status(path_or_url, access).map(|(seeds, _)| seeds)
}

/// Like [`fetch_seeds`]. If the seeds are those of a work folder or a store, it also returns that campaign's status.
pub(crate) fn fetch_seeds_and_status(
    path_or_url: &Path,
    access: Access,
) -> Result<(Vec<Vec<u8>>, Option<Status>)> {
    let Some(address) = Address::of(path_or_url)? else {
        let status = WorkDir::open(path_or_url).and_then(|folder| folder.status()).ok();
        return Ok((seeds::read(path_or_url)?, status));
    };
    let fleet = Fleet::open(&address, access)?;
    let status = fleet.status();
    Ok((fleet.into_corpus()?, Some(status)))
}
