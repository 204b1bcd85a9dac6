//! Reads and writes the objects of a store, which is a bucket or a folder.
//!
//! The rest of the crate sees only the trait in `interface.rs`. `client.rs` implements it for real stores.

mod address;
mod client;
mod counters;
mod credentials;
mod error;
mod http;
mod interface;
mod local;
mod skipped;

pub use address::Address;
pub(crate) use client::{Client, Role};
pub use credentials::{Access, adopt_credentials, kept_credentials, withdraw_credentials};
pub(crate) use error::StoreError;
pub(crate) use interface::{Depth, Object, PARALLEL_GETS, Store};
pub(crate) use skipped::{ListedKey, Skipped};
#[cfg(test)]
pub(crate) use {counters::Counters, interface::Listed, interface::Page};
