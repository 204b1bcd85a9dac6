//! Wires Kraken's components into a manager and a worker, and keeps the work folder.
//!
//! Its items are public for the `kraken` program and the runtime only. They are not a stable API.

pub mod dictionary;
pub mod folder;
pub mod manager;
pub mod replay;
mod report;
mod sanitizers;
pub mod seeds;
pub mod settings;
pub mod survey;
pub mod text;
pub mod worker;
