//! Wires Kraken's components into a manager and a worker, and keeps the work folder.
//!
//! Its items are public for the `kraken` program and the runtime only. They are not a stable API.

// What only the manager uses of the other modules is not compiled apart.
#![cfg_attr(not(feature = "manager"), allow(dead_code))]

pub mod briefing;
pub mod corpus;
pub mod dictionary;
pub mod drafts;
pub mod flags;
#[cfg(feature = "manager")]
pub mod folder;
#[cfg(feature = "manager")]
pub mod grouping;
#[cfg(feature = "manager")]
pub mod manager;
#[cfg(feature = "manager")]
pub mod metrics;
pub mod minimise;
pub mod program;
pub mod replay;
pub mod report;
pub mod requests;
pub mod seeds;
pub mod settings;
pub mod survey;
pub mod target;
pub mod text;
pub mod worker;
