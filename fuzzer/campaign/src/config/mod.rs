//! What a user chooses, and what the manager passes on to its workers.

pub mod modes;
pub mod worker_config;
