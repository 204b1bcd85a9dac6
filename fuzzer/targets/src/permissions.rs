//! What a target may change, and what the user is told about that.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result};
use kraken_os::confinement::{Confinement, Means};
use log::{info, warn};
use serde::{Deserialize, Serialize};

use crate::credentials;

/// What a target may change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    /// How it is confined. Under `--unconfined` there are no means.
    pub means: Means,
    /// The canonical paths of the real files and folders that it may change.
    pub writable: Vec<OsString>,
    /// Further folders in which its writes succeed and stay private, where the machine allows that.
    pub private: Vec<OsString>,
    /// Whether it is kept from the network, since nobody has chosen the functions that it calls.
    #[serde(skip)]
    pub is_isolated: bool,
}

/// By default a target is confined as well as the machine allows, and may change nothing.
impl Default for Permissions {
    fn default() -> Self {
        Self { means: Means::available(), writable: Vec::new(), private: Vec::new(), is_isolated: false }
    }
}

static ANNOUNCEMENT: Once = Once::new();

impl Permissions {
    /// Makes the permissions that the user has asked for.
    pub(crate) fn new(is_unconfined: bool, writable: &[OsString]) -> Result<Self> {
        let means = if is_unconfined { Means::default() } else { Means::available() };
        let canonical = |path: &OsString| {
            let context = || format!("cannot let the target write to {}, which must exist", path.display());
            std::fs::canonicalize(path).map(OsString::from).with_context(context)
        };
        Ok(Self {
            means,
            writable: writable.iter().map(canonical).collect::<Result<_>>()?,
            ..Self::default()
        })
    }

    /// Returns whether the user has turned the confinement off.
    pub fn is_unconfined(&self) -> bool {
        self.means != Means::available()
    }

    pub(super) fn confinement(&self) -> Confinement {
        let [writable, private] =
            [&self.writable, &self.private].map(|paths| paths.iter().map(PathBuf::from).collect());
        Confinement { means: self.means, writable, private, ..Confinement::default() }
    }

    /// Returns whether a fixed input file at `path` must be the real one, so that only one process can use it at a time.
    pub fn shares_file(&self, path: &Path) -> bool {
        !std::path::absolute(path).is_ok_and(|path| self.confinement().can_have_private_file(&path))
    }

    /// Says what is not protected, and which credentials are withheld since they are not among those `named`. Only a
    /// process's first call does so.
    pub fn announce<'a>(&self, named: impl Iterator<Item = &'a (String, String)>) {
        ANNOUNCEMENT.call_once(|| {
            match self.means.gap() {
                Some(_) if self.is_unconfined() => {
                    info!("the target is not confined, and can change any of your files")
                }
                Some(gap) => warn!("{gap}"),
                None => {}
            }
            let named: BTreeSet<&str> = named.map(|(name, _)| &**name).collect();
            let withheld =
                Vec::from_iter(credentials::withheld().into_iter().filter(|name| !named.contains(&**name)));
            if !withheld.is_empty() {
                info!(
                    "these variables look like credentials, so the target gets one only with --env NAME: {}",
                    withheld.join(", ")
                );
            }
        });
    }

    /// Keeps this process from [announcing](Self::announce) anything, since another has.
    pub fn skip_announcement() {
        ANNOUNCEMENT.call_once(|| ());
    }
}
