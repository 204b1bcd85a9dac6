//! Runs one campaign on many machines, which meet only in a store: a bucket, or a shared folder.
//!
//! [`format`](mod@format) has the names and the contents of a store's objects, and [`store`] reads and writes them.
//! [`node`] syncs a running campaign with a store, and [`fleet`] reads or compacts a whole store for a command.
//!
//! `docs/store.md` describes the protocol. This crate has no stable API.

#![forbid(unsafe_code)]

pub mod fleet;
pub mod format;
pub mod node;
pub mod store;
#[cfg(test)]
mod tests;
