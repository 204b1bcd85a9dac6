//! Tracks flaky coverage, which is coverage that does not follow from the input alone.

use kraken_os::shm::SharedCells;

use super::seen::SeenFeatures;
use crate::limits::MAX_EDGES;

/// The index of the cell that counts new inputs.
const NEW_INPUTS: usize = 0;
/// The index of the cell that holds the estimated number of new inputs whose new features were all flaky.
const FLAKY_INPUTS: usize = 1;
/// The index of the cell that is not 0 once any input has been run twice.
const HAS_MEASURED: usize = 2;
/// The index of the cell that says how many cells of the bitmap are in use.
const BITMAP_LEN: usize = 3;
/// The index of the first cell of a bitmap that has one bit for each flaky edge.
const BITMAP: usize = 4;

/// While flaky inputs are within their quota, one new input in this many is checked.
const SAMPLE_INTERVAL: u32 = 8;
/// The quota of flaky inputs is this many, plus a tenth of the corpus.
const BASE_QUOTA: usize = 24;

/// Whether a new input is run again, to check that its new features are not flaky.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckMode {
    /// Keep the input without a check.
    Skip,
    /// Keep the input, and then check it to estimate how many flaky inputs have been kept.
    Sample,
    /// Keep the input only if it passes the check.
    Require,
}

/// The flaky edges of a target, and a count of the inputs that were kept only for flaky features.
///
/// A few such inputs are allowed, since a branch that is taken at random can lead to new code too. Clones
/// share one record.
#[derive(Debug, Clone)]
pub struct Stability(pub(crate) SharedCells);

impl Stability {
    /// The number of shared cells that the record needs.
    pub const CELLS: usize = BITMAP + MAX_EDGES / 32;

    /// Counts a new input, and decides how to check it. `inputs` is the size of the corpus.
    pub(crate) fn next_check_mode(&self, inputs: usize) -> CheckMode {
        if self.0.get(FLAKY_INPUTS) as usize >= BASE_QUOTA + inputs / 10 {
            CheckMode::Require
        } else if self.0.add(NEW_INPUTS, 1).is_multiple_of(SAMPLE_INTERVAL) {
            CheckMode::Sample
        } else {
            CheckMode::Skip
        }
    }

    /// Records that a sampled input was flaky. It stands for all the unchecked inputs since the last sample.
    pub(crate) fn count_flaky_sample(&self) {
        self.0.add(FLAKY_INPUTS, SAMPLE_INTERVAL);
    }

    /// Records that an input has been run twice, and that `edges` proved flaky.
    pub(crate) fn record_flaky_edges(&self, edges: impl Iterator<Item = usize>) {
        self.0.set(HAS_MEASURED, 1);
        for edge in edges {
            if self.0.claim(BITMAP + edge / 32, 1 << (edge % 32)) {
                self.0.set(BITMAP_LEN, self.0.get(BITMAP_LEN).max(edge as u32 / 32 + 1));
            }
        }
    }

    /// Returns AFL's stability: the share of all known edges that are not flaky. `seen` is the campaign's
    /// coverage, and `reached` is its number of edges. There is no result until an input has been run twice.
    pub(crate) fn share(&self, seen: &SeenFeatures, reached: u64) -> Option<f64> {
        let mut flaky = 0;
        let mut stable = reached;
        for cell in 0..(self.0.get(BITMAP_LEN) as usize).min(MAX_EDGES / 32) {
            let bits = self.0.get(BITMAP + cell);
            for bit in (0..32 * u32::from(bits != 0)).filter(|bit| bits >> bit & 1 != 0) {
                flaky += 1;
                stable -= u64::from(seen.buckets_of(32 * cell + bit as usize) != 0).min(stable);
            }
        }
        (self.0.get(HAS_MEASURED) != 0).then(|| 1.0 - flaky as f64 / (flaky + stable).max(1) as f64)
    }
}
