//! Wires Kraken's components into a manager and a worker, and keeps the work folder.
//!
//! Its items are public for the `kraken` program and the runtime only. They are not a stable API.

pub mod briefing;
pub mod corpus;
pub mod dictionary;
pub mod drafts;
pub mod flags;
pub mod folder;
pub mod manager;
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
