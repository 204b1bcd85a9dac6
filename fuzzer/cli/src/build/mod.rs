//! Builds targets, for the subcommands that do so.

pub(crate) mod python;
pub(crate) mod rust;
mod rust_cc;
pub(crate) mod script;
pub(crate) mod source_copy;
pub(crate) mod wrapper;
