//! The names and the contents of a store's objects: format 1.

pub(crate) mod envelope;
pub(crate) mod findings;
pub(crate) mod layout;
pub mod runs;
