//! Syncs one running campaign with a store, on a thread of the manager.
//!
//! `handle.rs` starts and ends that thread, which runs the loop in `rounds.rs`. `schedule.rs` decides when the loop
//! does what. `exporter.rs` writes to the store, and `importer.rs` reads from it.

mod build_id;
mod exporter;
mod handle;
mod import_tags;
mod importer;
mod live_peers;
pub(crate) mod rounds;
mod schedule;

pub use build_id::build_id;
pub use handle::SyncHandle;
