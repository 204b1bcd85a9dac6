//! One campaign on many machines, which meet only in a store. `docs/store.md` has its layout and the protocol.

mod compaction;
mod envelope;
mod exporter;
mod findings;
mod fleet;
mod importer;
mod layout;
mod node;
mod runs;
mod store;

pub(crate) use compaction::{Compacted, Compaction};
pub(crate) use fleet::Fleet;
pub(crate) use node::{Member, build_id};
pub(crate) use runs::NodeStatus;
pub(crate) use store::{Access, Address, withdraw_credentials};
