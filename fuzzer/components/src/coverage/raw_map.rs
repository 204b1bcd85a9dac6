//! A map that the target writes and the fuzzer reads.

/// A pointer to a coverage map that instrumented code writes, such as one module's counters.
#[derive(Debug, Clone, Copy)]
#[doc(alias("coverage map", "OwnedMutSlice"))]
pub struct RawMap {
    start: *mut u8,
    pub(super) len: usize,
}

impl RawMap {
    /// Wraps the `len` bytes at `start`.
    ///
    /// # Safety
    /// The bytes must be writable, and must outlive every observer that is given this map.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The number of bytes in all of `maps`.
    #[doc(hidden)]
    pub fn total_len(maps: &[Self]) -> usize {
        maps.iter().map(|map| map.len).sum()
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the contract of `new`. The target is not running while an observer is.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: as for `bytes_mut`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}
