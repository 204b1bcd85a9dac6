//! The bugs that a trial has found. None of this uses Kraken's own grouping.

pub mod judge;
mod place;
pub mod planted;
pub mod replay;
