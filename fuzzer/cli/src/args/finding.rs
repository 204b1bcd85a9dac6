//! The arguments that name one finding.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kraken_targets::usage_error::UsageError;
use kraken_workdir::{Finding, Workspace};

use super::source::{Source, default_folder};
use super::store::StoreArgs;

/// Names one finding.
#[derive(Debug, clap::Args)]
pub(crate) struct FindingArgs {
    /// The finding's id, the start of one, or its folder
    id: PathBuf,
    /// The work folder, or the URL of a store [default: the one that the finding's folder is in, or the default one]
    #[arg(short = 'o', long = "work", value_name = "WORK|URL")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
}

impl FindingArgs {
    /// Opens the campaign, and reads the finding.
    pub(crate) fn open(&self) -> Result<(Source, Finding)> {
        let open = || {
            let own = self.id.canonicalize().ok().and_then(|path| Finding::open(&path));
            // A target's folder may lie within its project's.
            let around =
                || self.id.ancestors().filter(|path| Workspace::open(path).is_ok()).last().map(PathBuf::from);
            let folder = self.folder.clone().or_else(|| {
                own.as_ref().and_then(|own| around().or(own.folder().map(|folder| folder.path().into())))
            });
            let mut source = Source::open(&folder.map_or_else(default_folder, Ok)?, self.store.access())?;
            let finding = match own {
                Some(own) => {
                    let is_own = |seen: &kraken_workdir::Sighting| {
                        seen.path.canonicalize().is_ok_and(|path| path == own.path)
                    };
                    let found =
                        source.findings()?.into_iter().find(|finding| finding.seen_in.iter().any(is_own));
                    found.with_context(|| {
                        format!("{} is no finding of {}", self.id.display(), source.findings_location())
                    })?
                }
                None => source.finding(&self.id.to_string_lossy())?,
            };
            Ok((source, finding))
        };
        open().map_err(|error| UsageError(error).into())
    }
}
