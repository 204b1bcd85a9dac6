//! What `kraken doctor` checks.

mod diagnosis;
pub(crate) mod machine;
mod remedies;
pub(crate) mod target;

pub(crate) use diagnosis::{Diagnosis, Grade};
