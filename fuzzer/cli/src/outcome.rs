//! How a subcommand ends, and the exit status for that.

use std::io::{self, ErrorKind};

use anyhow::{Result, ensure};
use kraken_targets::usage_error::UsageError;

/// The result of a subcommand that met no error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The target did not fail.
    Clean,
    /// The target failed.
    Finding,
}

impl Outcome {
    /// This, unless it would pass a run from which `count` of these `things` were left out, since they could not be built.
    pub(crate) fn unless_left_out(self, count: usize, things: &str) -> Result<Self> {
        ensure!(
            self == Self::Finding || count == 0,
            "{count} of the {things} could not be used, as the warnings above say"
        );
        Ok(self)
    }
}

/// Whether `error` only says that the reader of our output has seen enough, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// The exit status for a subcommand's `result`.
pub(crate) fn exit_status(result: &Result<Outcome>) -> u8 {
    match result {
        Ok(Outcome::Clean) => 0,
        Ok(Outcome::Finding) => 77,
        Err(error) if is_closed_pipe(error) => 0,
        Err(error) if error.is::<UsageError>() => 2,
        Err(_) => 1,
    }
}
