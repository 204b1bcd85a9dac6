//! The arguments that several subcommands share, and what they name.

pub(crate) mod finding;
pub(crate) mod input;
pub(crate) mod run_args;
pub(crate) mod source;
pub(crate) mod store;
pub(crate) mod values;
