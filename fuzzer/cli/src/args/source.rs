//! The campaign that a command is about: the one in a work folder, or a whole fleet in a store.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kraken_campaign::target::replay::Replayer;
use kraken_manager::seeds;
use kraken_manager::usage_error::UsageError;
use kraken_manager::workdir::{Finding, Sample, Status, WorkDir};
use kraken_sync::fleet::Fleet;
use kraken_sync::format::runs::NodeStatus;
use kraken_sync::store::{Access, Address};

use super::run_args::RunArgs;
use super::store::StoreArgs;

#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    /// The work folder, or the URL of a store
    #[arg(value_name = "WORK|URL", default_value = super::values::DEFAULT_FOLDER)]
    campaign: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
}

impl Named {
    pub(crate) fn open(&self) -> Result<Source> {
        Source::open(&self.campaign, self.store.access())
    }
}

pub(crate) enum Source {
    Folder(WorkDir),
    Fleet(Box<Fleet>),
}

impl Source {
    pub(crate) fn open(word: &Path, access: Access) -> Result<Self> {
        Ok(match Address::of(word).map_err(UsageError)? {
            Some(address) => Self::Fleet(Box::new(Fleet::open(&address, access)?)),
            None => Self::Folder(WorkDir::open(word).map_err(UsageError)?),
        })
    }

    pub(crate) fn place_of_findings(&self) -> String {
        match self {
            Self::Folder(folder) => folder.findings().display().to_string(),
            Self::Fleet(fleet) => fleet.address().to_string(),
        }
    }

    pub(crate) fn status(&self) -> Result<Status> {
        match self {
            Self::Folder(folder) => folder.status(),
            Self::Fleet(fleet) => Ok(fleet.status()),
        }
    }

    /// There are none in a work folder.
    pub(crate) fn nodes(&self) -> Option<Vec<NodeStatus>> {
        if let Self::Fleet(fleet) = self { Some(fleet.nodes()) } else { None }
    }

    /// A store keeps none.
    pub(crate) fn history(&self) -> Vec<Sample> {
        if let Self::Folder(folder) = self { folder.history() } else { Vec::new() }
    }

    pub(crate) fn findings(&mut self) -> Result<Vec<Finding>> {
        match self {
            Self::Folder(folder) => folder.read_findings(),
            Self::Fleet(fleet) => fleet.findings(),
        }
    }

    pub(crate) fn into_corpus(self) -> Result<Vec<Vec<u8>>> {
        match self {
            Self::Folder(folder) => seeds::read(&folder.corpus()),
            Self::Fleet(fleet) => fleet.into_corpus(),
        }
    }

    /// The target that is `named`, or else the campaign's, whose `status` this is. Others can write to a store, so
    /// that never says what is run.
    pub(crate) fn replayer(
        &self,
        status: &Status,
        named: Option<&Path>,
        run_args: &RunArgs,
    ) -> Result<Replayer> {
        if matches!(self, Self::Folder(_)) {
            return run_args.apply(named, Some(status.clone()));
        }
        ensure!(named.is_some(), "a store holds no target: give --target");
        let (timeout_seconds, rss_limit_mb) =
            (status.timeout_seconds, status.rss_limit_mb.min(u32::MAX.into()));
        run_args.apply(named, Some(Status { timeout_seconds, rss_limit_mb, ..Status::default() }))
    }
}

/// Reads the seeds in a store if `word` is a URL, and otherwise those at that path.
pub(crate) fn fetch_seeds(word: &Path, access: Access) -> Result<Vec<Vec<u8>>> {
    match Address::of(word)? {
        Some(address) => Fleet::open(&address, access)?.into_corpus(),
        None => seeds::read(word),
    }
}
