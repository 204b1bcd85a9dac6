//! The launcher's public interface, for users who build their own fuzzer.

pub(crate) mod launcher;
pub(crate) mod worker;
