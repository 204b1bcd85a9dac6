//! Runs one campaign on many machines, which meet only in a store: a bucket, or a shared folder.
//!
//! `docs/store.md` has the store's layout and the protocol. This crate has no stable API.

pub mod fleet;
pub mod format;
pub mod node;
pub mod store;
