//! What the workers know of coverage that does not follow from the input alone.

use kraken_os::shm::SharedCells;

use super::seen::SeenFeatures;
use crate::limits::MAX_EDGES;

/// The cells: counts of finds and, estimated from those tried, of the flaky ones; whether there has been a trial;
/// how many cells of edges are in use; and then a bit for each flaky edge.
const FINDS: usize = 0;
const FLAKY_FINDS: usize = 1;
const TRIALS: usize = 2;
const IN_USE: usize = 3;
const EDGES: usize = 4;

/// While finds are trusted, one in this many is tried again.
const SAMPLE: u32 = 8;
/// They are trusted while the flaky ones are fewer than this, and a tenth of the corpus.
const RATION: usize = 24;

/// What to do with a find.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scrutiny {
    Keep,
    /// Keep it, and then see whether it was flaky.
    Sample,
    /// Keep it only if it proves not to be.
    Prove,
}

/// The flaky edges of a target, and a ration for the inputs that were kept for nothing else. A few such inputs
/// are worth having, since a branch that is taken at random leads somewhere too. A clone is the same record.
#[derive(Debug, Clone)]
pub struct Stability(SharedCells);

impl Stability {
    /// The number of cells that it needs.
    pub const CELLS: usize = EDGES + MAX_EDGES / 32;

    /// The record in `cells`, which are the same for all workers.
    pub fn new(cells: SharedCells) -> Self {
        Self(cells)
    }

    /// Counts a find that would join a corpus of `inputs`.
    pub(crate) fn scrutiny(&self, inputs: usize) -> Scrutiny {
        if self.0.get(FLAKY_FINDS) as usize >= RATION + inputs / 10 {
            Scrutiny::Prove
        } else if self.0.add(FINDS, 1).is_multiple_of(SAMPLE) {
            Scrutiny::Sample
        } else {
            Scrutiny::Keep
        }
    }

    /// Notes that a sampled find was flaky.
    pub(crate) fn charge(&self) {
        self.0.add(FLAKY_FINDS, SAMPLE);
    }

    /// Notes a trial, in which the flaky `edges` were seen.
    pub(crate) fn note(&self, edges: impl Iterator<Item = usize>) {
        self.0.set(TRIALS, 1);
        for edge in edges {
            if self.0.claim(EDGES + edge / 32, 1 << (edge % 32)) {
                self.0.set(IN_USE, self.0.get(IN_USE).max(edge as u32 / 32 + 1));
            }
        }
    }

    /// The share that is not flaky of the flaky edges and the `reached` edges in `seen`, once there has been a trial.
    pub(crate) fn share(&self, seen: &SeenFeatures, reached: u64) -> Option<f64> {
        let (mut flaky, mut steady) = (0, reached);
        for cell in 0..(self.0.get(IN_USE) as usize).min(MAX_EDGES / 32) {
            let bits = self.0.get(EDGES + cell);
            for bit in (0..32 * u32::from(bits != 0)).filter(|bit| bits >> bit & 1 != 0) {
                flaky += 1;
                steady -= u64::from(seen.has_edge(32 * cell + bit as usize)).min(steady);
            }
        }
        (self.0.get(TRIALS) != 0).then(|| 1.0 - flaky as f64 / (flaky + steady).max(1) as f64)
    }
}
