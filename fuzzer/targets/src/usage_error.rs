//! Errors that are the user's to correct.

use std::fmt;

/// Marks an error as caused by the command line, so that `kraken` exits with status 2.
#[derive(Debug)]
pub struct UsageError(pub anyhow::Error);

impl fmt::Display for UsageError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

impl std::error::Error for UsageError {}
