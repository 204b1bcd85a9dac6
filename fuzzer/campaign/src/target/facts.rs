//! What a target's file says about how it was built.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The facts about a build that decide how it is run, and which bugs it can show.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BuildFacts {
    /// The sanitizers and UBSan's checks, by their names in `-fsanitize`. A check that is left out begins with `no-`.
    pub sanitizers: BTreeSet<String>,
    /// Whether `kraken build` made it.
    pub is_for_oss_fuzz: bool,
    /// Whether it has suppressions of its own, or options of its own that name some.
    pub has_suppressions: bool,
    /// Whether some of its code was built with `trace-pc-guard`, which gives Kraken no coverage.
    pub has_pc_guards: bool,
}
