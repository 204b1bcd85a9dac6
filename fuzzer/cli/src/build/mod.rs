//! Builds targets, for the subcommands that do so.

pub(crate) mod rust;
pub(crate) mod wrapper;
