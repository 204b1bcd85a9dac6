//! What runs in the process that fuzzes: its connection to the manager, and its event manager.

pub mod connection;
pub(crate) mod events;
pub mod fuzz_loop;
pub mod new_paths;
pub mod pace;
mod private_corpus;
