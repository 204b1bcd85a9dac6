//! The options for reaching a store.

use kraken_sync::store::Access;

/// The heading in the help for the options about a store.
pub(crate) const STORES: &str = "Many machines";

/// The options for reaching a store.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub(crate) struct StoreArgs {
    /// If the environment has no credentials for a store, ask the machine's or container's metadata service
    #[arg(long, help_heading = STORES)]
    instance_credentials: bool,
}

impl StoreArgs {
    /// These options in the form that the sync crate takes.
    pub(crate) fn access(self) -> Access {
        Access { instance_credentials: self.instance_credentials }
    }
}
