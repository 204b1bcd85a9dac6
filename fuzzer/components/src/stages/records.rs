//! What an executor records of its target for the stages, and which log the comparisons of an execution go to.

use libafl::Error;

use super::checksums::Checksums;
use crate::comparisons::ComparisonLog;
use crate::coverage::Stability;

/// An executor's records: the whole CmpLog table, the known checksums with their cheaper log, and the flaky edges.
#[derive(Debug)]
pub struct Records {
    /// Whether the next execution, and only that one, is to fill the whole table. Such an execution is called *traced*.
    pub is_next_traced: bool,
    /// The table of the last traced execution.
    pub comparisons: Box<ComparisonLog>,
    /// The checksums that the target is known to check.
    pub checksums: Checksums,
    /// The record of the target's flaky edges.
    pub stability: Stability,
    /// Whether inputs may have [arguments](crate::arguments), which the stages must then leave as they are.
    pub has_arguments: bool,
}

impl Records {
    /// Creates empty logs.
    pub fn new(stability: Stability) -> Result<Self, Error> {
        let checksums = Checksums::new()?;
        Ok(Self {
            is_next_traced: false,
            comparisons: ComparisonLog::new(),
            checksums,
            stability,
            has_arguments: false,
        })
    }

    /// Returns the empty log that this execution is to write, if any. Call it once for each execution.
    #[inline]
    pub fn take_log(&mut self) -> Option<&mut ComparisonLog> {
        let log = self.checksums.take_log();
        if !std::mem::take(&mut self.is_next_traced) {
            return log;
        }
        self.comparisons.clear();
        Some(&mut self.comparisons)
    }
}
