//! One file for each subcommand.

pub(crate) mod build;
pub(crate) mod cargo;
pub(crate) mod doctor;
pub(crate) mod findings;
pub(crate) mod fuzz;
pub(crate) mod manual;
pub(crate) mod merge;
pub(crate) mod minimize;
pub(crate) mod regions;
pub(crate) mod report;
pub(crate) mod repro;
pub(crate) mod status;
