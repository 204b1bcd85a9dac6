//! Kraken's manager, worker and work folder.
//!
//! Its API is [`Campaign`], which adds stages, mutators and feedbacks of your own to Kraken's worker. The hidden
//! modules are public for the `kraken` program and the runtime only, and may change in any release.

// What only the manager uses of the other modules is not compiled apart.
#![cfg_attr(not(feature = "manager"), allow(dead_code))]

#[doc(hidden)]
pub mod config;
#[cfg(feature = "manager")]
#[doc(hidden)]
pub mod folder;
#[cfg(feature = "manager")]
#[doc(hidden)]
pub mod grouping;
#[doc(hidden)]
pub mod inputs;
#[cfg(feature = "manager")]
#[doc(hidden)]
pub mod manager;
#[cfg(feature = "manager")]
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod target;
#[doc(hidden)]
pub mod worker;

pub use worker::{Campaign, Events, Executor, Fuzzer, Observers, State};
