//! The launcher's public interface, for a fuzzer of one's own.

pub(crate) mod launcher;
pub(crate) mod worker;
