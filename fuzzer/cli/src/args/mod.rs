//! The arguments that several subcommands share, and what they name.

pub(crate) mod store;
