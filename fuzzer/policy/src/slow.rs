//! What counts as *slow*, in processor ticks.
//!
//! An execution is slow if it takes far longer than a *usual* one. A child that is slow beside its parent is cut short, and a
//! parent that is slow beside the quickest gets only the time that it earns.

/// A slow execution takes this many times as long as the usual one.
const FACTOR: u64 = 50;
/// It also takes more than this, which is about 10 ms.
const LEAST: u64 = 30_000_000;
/// A stage gives way once its work on one input has taken as long as this many usual executions, or twice `LEAST` if that is more.
const SLICE_EXECUTIONS: u64 = 3000;

/// The time past which an execution is slow beside a `usual` one.
pub fn slow_above(usual: u64) -> u64 {
    usual.saturating_mul(FACTOR).max(LEAST)
}

/// The most that a stage may spend on one input, where executions take the `usual` time.
pub fn slice(usual: u64) -> u64 {
    usual.saturating_mul(SLICE_EXECUTIONS).max(2 * LEAST)
}

#[test]
fn the_limits_follow_the_usual_time_unless_that_is_short() {
    for (usual, expected) in [
        (0, (LEAST, 2 * LEAST)),
        (100_000, (LEAST, 300_000_000)),
        (1_000_000, (50_000_000, 3_000_000_000)),
        (u64::MAX, (u64::MAX, u64::MAX)),
    ] {
        assert_eq!((slow_above(usual), slice(usual)), expected);
    }
}
