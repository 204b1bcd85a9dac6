//! Everything that depends on private details of LLMP, LibAFL's message passing in shared memory.
//!
//! The workspace pins LibAFL to one exact version for the sake of this folder. Check each file here against the
//! new source before raising that version.

pub(crate) mod broker;
pub(crate) mod channel;
pub(crate) mod client;
#[allow(unsafe_code)]
mod page;
mod tags;
