//! Runs a campaign: the manager of one build, and the coordinator of several.

#![forbid(unsafe_code)]

pub mod plan;
pub mod project;
pub mod protocol;
pub mod run;
pub mod warnings;
