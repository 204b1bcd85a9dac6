//! The sizes that shared memory is laid out for. Untouched memory costs nothing.

/// The longest input, in bytes.
pub const MAX_INPUT_LEN: usize = 64 << 20;
/// The most edges in a target, and the most regions.
pub const MAX_EDGES: usize = kraken_policy::feature::Feature::MAX_EDGES;
/// The most finds in one run, collisions included.
pub const MAX_NEW_INPUTS: usize = 16 << 20;
/// The most workers.
pub const MAX_WORKERS: usize = 1024;

/// The most strategies whose finds are counted apart.
pub const MAX_STRATEGIES: usize = 8;
