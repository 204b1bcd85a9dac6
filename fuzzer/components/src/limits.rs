//! The sizes that shared memory is laid out for. They can be generous, since untouched pages take no memory.

/// The longest input, in bytes.
pub const MAX_INPUT_LEN: usize = 64 << 20;
/// The most edges in a target, and the most regions.
pub const MAX_EDGES: usize = kraken_policy::feature::Feature::MAX_EDGES;
/// The most new inputs in one run, including those that turn out to be collisions.
pub const MAX_NEW_INPUTS: usize = 16 << 20;
/// The most workers.
pub const MAX_WORKERS: usize = 1024;

/// The most entries in a budget's list of stages. Any further stages share the last entry.
pub const MAX_STAGES: usize = 32;
