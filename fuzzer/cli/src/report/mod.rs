//! Writes findings and coverage in the forms that people and other tools read.

pub(crate) mod blockers;
pub(crate) mod change;
pub(crate) mod finding;
pub(crate) mod html;
mod line_hash;
mod markdown;
mod plain_run;
pub(crate) mod sarif;
