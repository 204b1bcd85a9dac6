//! Kraken's worker, which is linked into a target.
//!
//! Its API is [`Campaign`], which adds LibAFL components of your own to Kraken's worker. The hidden modules are
//! public only for Kraken's other crates, and may change in any release.

#![deny(unsafe_code)]

#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod logging;
#[doc(hidden)]
pub mod worker;

pub use worker::{Campaign, Events, Executor, Fuzzer, Observers, State};
