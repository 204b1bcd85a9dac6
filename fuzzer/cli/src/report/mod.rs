//! Writes findings and coverage in the forms that people and other tools read.

pub(crate) mod blockers;
pub(crate) mod change;
pub(crate) mod html;
mod markdown;
pub(crate) mod sarif;
