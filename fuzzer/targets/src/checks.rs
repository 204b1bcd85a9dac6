//! The checks that a harness makes inside its own process.

use serde::{Deserialize, Serialize};

/// What is looked for inside a harness's process. Both need a sanitizer that replaces `malloc`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Checks {
    /// Memory that an input leaks.
    pub leaks: bool,
    /// A single allocation of this many MiB or more; 0 for none.
    pub malloc_limit_mb: u64,
}
