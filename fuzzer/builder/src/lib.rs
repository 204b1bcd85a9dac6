//! Builds targets, for the subcommands that do so.

#![forbid(unsafe_code)]

pub mod python;
pub mod rust;
mod rust_cc;
pub mod script;
pub mod source_copy;
pub mod wrapper;
