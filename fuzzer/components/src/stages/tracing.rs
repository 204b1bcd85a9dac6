//! Decides which log the comparisons of an execution go to.

use libafl::Error;

use super::checksums::Checksums;
use crate::comparisons::ComparisonLog;

/// The logs of an executor: the whole CmpLog table, and the cheaper log of the known checksums.
#[derive(Debug)]
pub struct Tracing {
    /// Whether the next execution is to fill the whole table.
    pub is_next_traced: bool,
    /// The table of the last traced execution.
    pub comparisons: Box<ComparisonLog>,
    /// The checksums that the target is known to check.
    pub checksums: Checksums,
}

impl Tracing {
    /// Creates empty logs.
    pub fn new() -> Result<Self, Error> {
        Ok(Self { is_next_traced: false, comparisons: ComparisonLog::new(), checksums: Checksums::new()? })
    }

    /// Returns the empty log that this execution is to write, if any. Call it once for each execution.
    ///
    /// The target's hooks run only while it has a log, so an execution that `needs_hooks` gets at least the cheaper one.
    #[inline]
    pub fn take_log(&mut self, needs_hooks: bool) -> Option<&mut ComparisonLog> {
        if needs_hooks {
            self.checksums.arm();
        }
        let log = self.checksums.take_log();
        if !std::mem::take(&mut self.is_next_traced) {
            return log;
        }
        self.comparisons.clear();
        Some(&mut self.comparisons)
    }
}
