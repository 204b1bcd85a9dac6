//! The decisions of a campaign that has several targets, or several builds of one.

pub mod exchange;
pub mod portions;
pub mod schedule;
pub mod shares;
