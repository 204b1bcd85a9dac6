//! The store of a project, which holds an ordinary store for each target.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use kraken_targets::usage_error::UsageError;

use super::Fleet;
use crate::format::names::TARGET_PREFIX;
use crate::store::{Access, Address, Client, Depth, Role, Store};

/// The name under which a project's store lists a single campaign that has synced with the same URL.
const TOP: &str = "(top)";

/// What a store holds.
pub enum Fleets {
    /// The campaigns on one target.
    Single(Box<Fleet>),
    /// Those on each target of a project, by its name.
    Project(BTreeMap<String, Fleet>),
}

/// Creates the folder of a project's store, so that each target can create its own in it.
pub fn create(address: &Address, access: Access) -> Result<()> {
    Client::open(address, access, Role::Node).map(drop).with_context(|| format!("cannot sync with {address}"))
}

impl Fleets {
    /// Reads the state of every node. It is a usage error if the store refuses that, or is empty.
    pub fn open(address: &Address, access: Access) -> Result<Self> {
        let top = Fleet::open_even_if_empty(address, access)?;
        let mut targets = BTreeMap::new();
        for name in target_names(&*top.store)? {
            let fleet = Fleet::open_even_if_empty(&address.of_target(&name), access)?;
            targets.extend((!fleet.loaded.is_empty()).then_some((name, fleet)));
        }
        match (top.loaded.is_empty(), targets.is_empty()) {
            (true, true) => Err(UsageError(anyhow!("no campaign has synced with {address}")).into()),
            (false, true) => Ok(Self::Single(Box::new(top))),
            (is_empty, false) => {
                Ok(Self::Project(targets.into_iter().chain((!is_empty).then(|| (TOP.into(), top))).collect()))
            }
        }
    }
}

/// The store of the target called `name`, if `address` is that of a project that has it, and otherwise `address`.
pub fn address_for(name: &str, address: &Address, access: Access) -> Result<Address> {
    let context = || format!("cannot read {address}");
    let store = Client::open(address, access, Role::Command).with_context(context).map_err(UsageError)?;
    let own = address.of_target(name);
    // An error is left to the command, which meets it again.
    let is_there =
        target_names(&store).is_ok_and(|names| names.iter().any(|name| address.of_target(name) == own));
    Ok(if is_there { own } else { address.clone() })
}

fn target_names(store: &dyn Store) -> Result<Vec<String>> {
    let listing = store
        .list_all(TARGET_PREFIX, Depth::Shallow)
        .with_context(|| format!("cannot read {}", store.address()))?;
    let folders = listing.iter().filter(|entry| entry.is_folder);
    Ok(folders
        .filter_map(|entry| Some(entry.name.strip_prefix(TARGET_PREFIX)?.trim_end_matches('/').into()))
        .collect())
}
