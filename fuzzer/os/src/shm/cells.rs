//! Small values that outlive a worker's crash.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Segment;

/// An array of 32-bit values in shared memory, all 0 at first. A clone is the same array.
///
/// A target can write here by accident, so nothing read from it may be trusted.
#[derive(Debug, Clone)]
pub struct SharedCells(Segment);

impl Segment {
    /// Uses `range` of this segment as cells.
    pub fn cells(&self, range: Range<usize>) -> SharedCells {
        SharedCells(self.part(range))
    }
}

impl SharedCells {
    /// Creates `len` cells that this process shares with the children that it forks.
    pub fn new(len: usize) -> io::Result<Self> {
        Segment::anonymous(len * size_of::<AtomicU32>()).map(Self)
    }

    /// Returns the value at `index`, or 0 past the end.
    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        self.cell(index).map_or(0, |cell| cell.load(Relaxed))
    }

    /// Stores `value` at `index`. It does nothing past the end.
    #[inline]
    pub fn set(&self, index: usize, value: u32) {
        if let Some(cell) = self.cell(index) {
            cell.store(value, Relaxed);
        }
    }

    /// Returns the value in the pair of cells number `index`.
    #[inline]
    pub fn get_double(&self, index: usize) -> f64 {
        f64::from_bits(u64::from(self.get(2 * index)) << 32 | u64::from(self.get(2 * index + 1)))
    }

    /// Stores `value` in the pair of cells number `index`. The two halves are not written atomically.
    #[inline]
    pub fn set_double(&self, index: usize, value: f64) {
        self.set(2 * index, (value.to_bits() >> 32) as u32);
        self.set(2 * index + 1, value.to_bits() as u32);
    }

    /// Adds `amount` at `index`, and returns what was there.
    #[inline]
    pub fn add(&self, index: usize, amount: u32) -> u32 {
        self.cell(index).map_or(0, |cell| cell.fetch_add(amount, Relaxed))
    }

    /// Sets `bit` at `index`. Returns true to the first caller only, in any process.
    #[inline]
    pub fn claim(&self, index: usize, bit: u32) -> bool {
        self.cell(index)
            .is_some_and(|cell| cell.load(Relaxed) & bit == 0 && cell.fetch_or(bit, Relaxed) & bit == 0)
    }

    /// Returns all cells.
    #[inline]
    pub fn all(&self) -> &[AtomicU32] {
        self.0.view()
    }

    #[inline]
    fn cell(&self, index: usize) -> Option<&AtomicU32> {
        self.all().get(index)
    }
}
