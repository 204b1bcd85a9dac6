//! The leaks that a campaign has already reported, which its workers share so that none ends over them again.
//!
//! A *site* is a hash of the stack at which a block was allocated.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;
use libafl_bolts::generic_hash_std;

/// The first cell holds these flags, and the others are a hash set.
const NEEDS_SITES: u32 = 1;
const SKIPS_SEARCHES: u32 = 2;
/// A full set takes no more keys, so this many cells are tried at most.
const MAX_PROBES: usize = 64;
/// A site that has leaked in this many combinations with others is known by itself.
const MAX_COMBINATIONS: u32 = 8;

/// See the [module](self).
#[derive(Debug, Clone)]
pub struct KnownLeaks(pub SharedCells);

impl KnownLeaks {
    /// Whether an input has kept memory, so that workers must tell where each block comes from.
    #[inline]
    pub fn needs_sites(&self) -> bool {
        self.0.get(0) & NEEDS_SITES != 0
    }

    /// See [`Self::needs_sites`].
    pub fn require_sites(&self) {
        self.0.claim(0, NEEDS_SITES);
    }

    /// Whether a worker no longer searches for leaks after every input that keeps memory.
    pub fn skips_searches(&self) -> bool {
        self.0.get(0) & SKIPS_SEARCHES != 0
    }

    /// See [`Self::skips_searches`].
    pub fn report_skipping(&self) {
        self.0.claim(0, SKIPS_SEARCHES);
    }

    /// Returns whether the set has `key`. If not, it adds that if it `should_add`.
    fn look_up(&self, key: impl Hash, should_add: bool) -> bool {
        let hash = generic_hash_std(&key);
        let tag = (hash >> 32) as u32 | 1;
        let cells = &self.0.all()[1..];
        for cell in (0..MAX_PROBES).map(|step| &cells[(hash as u32 as usize + step) % cells.len()]) {
            match cell.load(Relaxed) {
                0 if !should_add || cell.compare_exchange(0, tag, Relaxed, Relaxed).is_ok() => return false,
                held if held == tag => return true,
                _ => {}
            }
        }
        false
    }

    /// Whether exactly these `sites`, which must be sorted, have leaked together.
    pub fn has(&self, sites: &[u64]) -> bool {
        self.look_up(sites, false)
    }

    /// Records that `sites` have leaked together. Each may be another bug, so it is not yet known by itself.
    pub fn add(&self, sites: &[u64]) {
        self.look_up(sites, true);
        for &site in sites {
            if (1..MAX_COMBINATIONS).all(|count| self.look_up((site, count), true)) {
                self.look_up(&[site][..], true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_known_by_itself_once_it_has_leaked_alone_or_in_many_combinations() {
        let known = KnownLeaks(SharedCells::new(1024).unwrap());
        known.add(&[1]);
        known.add(&[2, 3]);
        assert!(known.has(&[1]) && known.has(&[2, 3]));
        assert!(!known.has(&[2]) && !known.has(&[2, 3, 4]));
        (10..16).for_each(|other| known.add(&[2, other]));
        assert!(!known.has(&[2]));
        known.add(&[2, 16]);
        assert!(known.has(&[2]) && !known.has(&[16]));
    }
}
