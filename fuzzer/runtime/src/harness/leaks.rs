//! Decides when to have LeakSanitizer search for leaks. A search takes many milliseconds, and a leak ends the process.
//!
//! Most harnesses free all that they allocate, and for those this only compares two counts. Once an input has kept
//! memory, each kept block is traced to its *site*, the stack of its allocation. A block from a site that is known to
//! leak is hidden from LeakSanitizer, so it costs no search and hides no other leak. A site whose blocks stay reachable
//! is searched for less and less often.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use kraken_policy::leak_search::{Step, after_second_run, is_due, roots, unknown_among};
use kraken_targets::checks::Checks;
use kraken_targets::known_leaks::KnownLeaks;
use libafl_bolts::generic_hash_std;

use super::allocations::{self, Block, Stack};
use super::sanitizer::{self, SANITIZER};
use super::shim;

/// Searches by the clock are this many times their own length apart.
const SEARCH_SPACING: u32 = 20;
/// The user is told once this many searches have been left out.
const NOTABLE_SKIPS: u64 = 1000;
/// A process asks to be restarted once known leaks have taken this much memory.
const MAX_LEAKED_BYTES: usize = 32 << 20;
/// The sanitizer's own bytes for each block, roughly.
const BLOCK_OVERHEAD: usize = 64;
/// More stack than the frame of [`LeakCheck::check`] takes, and than LeakSanitizer's frames take.
const CHECK_FRAME_BYTES: usize = 2 << 10;
const SEARCH_FRAMES_BYTES: usize = 64 << 10;

/// The check for leaks in one process.
#[derive(Default)]
pub(crate) struct LeakCheck {
    pub is_on: bool,
    /// The campaign's known leaks. Outside a campaign every leak ends the run.
    pub known: Option<KnownLeaks>,
    /// Asks for a fresh process, to free the memory of known leaks.
    pub request_restart: Option<Box<dyn Fn()>>,
    is_listing: bool,
    /// The addresses of the function that calls the harness. The frames below it are ours.
    caller: Range<usize>,
    sites: HashMap<Stack, u64>,
    /// How many inputs have kept a block from each site.
    counts: HashMap<u64, u32>,
    vain_searches: u32,
    skipped_searches: u64,
    next_timed_search: Option<Instant>,
    leaked_bytes: usize,
}

/// For each of `blocks`, which must be sorted by their addresses, finds the others that it points into.
fn references(blocks: &[Block]) -> Vec<Vec<usize>> {
    let block_at = |hidden: usize| {
        let index = blocks.partition_point(|block| block.hidden_address >= hidden).checked_sub(1)?;
        (blocks[index].hidden_address - hidden < blocks[index].len.max(1)).then_some(index)
    };
    let of_block = |block: &Block| {
        if blocks.len() > 1 { block.hidden_words().filter_map(block_at).collect() } else { Vec::new() }
    };
    blocks.iter().map(of_block).collect()
}

/// Zeroes `LEN` bytes of stack below the caller, where the frames of its next call will lie. A search would take a
/// pointer that is left in an unused part of such a frame for a reference.
#[inline(never)]
fn clear_dead_stack<const LEN: usize>() {
    std::hint::black_box(&mut [0u8; LEN]);
}

impl LeakCheck {
    /// Installs the sanitizer's hooks. Call it once in a process.
    pub(crate) fn start(&mut self, checks: Checks, caller: Range<usize>) {
        let is_hooked = allocations::install_hooks(checks.malloc_limit_mb);
        self.is_on = checks.leaks && is_hooked && SANITIZER.report_leaks.is_some();
        self.caller = caller;
        if self.is_on && self.known.as_ref().is_some_and(KnownLeaks::needs_sites) {
            self.start_listing();
        }
    }

    fn start_listing(&mut self) {
        allocations::start_listing();
        self.is_listing = true;
    }

    /// Returns whether the input just run has a leak that is not known, in which case LeakSanitizer has printed it.
    #[inline]
    pub(crate) fn finds_leak(&mut self, run_again: impl FnOnce()) -> bool {
        let has_kept_memory = self.is_on && (self.is_listing || allocations::take_balance());
        has_kept_memory && {
            clear_dead_stack::<CHECK_FRAME_BYTES>();
            self.check(run_again)
        }
    }

    #[inline(never)]
    fn check(&mut self, run_again: impl FnOnce()) -> bool {
        let is_due = if self.is_listing {
            let sites = self.take_unknown_sites();
            if sites.is_empty() {
                return false;
            }
            self.count(&sites)
        } else {
            true
        };
        if !is_due {
            return self.skip_or_search_by_the_clock();
        }
        // What is allocated on first use is not allocated twice. This run must add no leak and no coverage.
        let was_listing = self.is_listing;
        self.start_listing();
        sanitizer::call(SANITIZER.ignore_leaks);
        shim::without_counting(run_again);
        sanitizer::call(SANITIZER.heed_leaks);
        let has_kept_again = allocations::take_balance();
        let mut sites = Vec::new();
        let has_kept_blocks =
            allocations::take_kept_blocks(|blocks| sites = self.unknown_sites(blocks)).is_some();
        let step = after_second_run(was_listing, has_kept_again && has_kept_blocks, !sites.is_empty());
        if step == Step::StopListing {
            allocations::stop_listing();
            self.is_listing = false;
            return false;
        }
        self.known.iter().for_each(KnownLeaks::require_sites);
        let is_leak = step == Step::Search && self.search();
        if is_leak && !sites.is_empty() {
            self.known.iter().for_each(|known| known.add(&sites));
        }
        is_leak
    }

    /// Counts one more input for each of `sites`, and returns whether any of them is due for a search.
    fn count(&mut self, sites: &[u64]) -> bool {
        let mut is_any_due = false;
        for &site in sites {
            let count = self.counts.entry(site).or_default();
            *count = count.saturating_add(1);
            is_any_due |= is_due(*count, self.vain_searches);
        }
        is_any_due
    }

    /// A search by the clock finds the leaks of all inputs since the last search, so it cannot say whose they are.
    #[inline(always)]
    fn skip_or_search_by_the_clock(&mut self) -> bool {
        if self.next_timed_search.is_none_or(|time| Instant::now() >= time) {
            return self.search();
        }
        self.skipped_searches += 1;
        if self.skipped_searches == NOTABLE_SKIPS {
            self.known.iter().for_each(KnownLeaks::report_skipping);
        }
        false
    }

    /// It has no frame of its own, since nothing would have cleared that.
    #[inline(always)]
    fn search(&mut self) -> bool {
        /// The first search of a process may have to start a symboliser, which says nothing about the next.
        const MAX_SPACING: Duration = Duration::from_secs(10);
        let started = Instant::now();
        clear_dead_stack::<SEARCH_FRAMES_BYTES>();
        let is_leak = SANITIZER.report_leaks.is_some_and(|report| report() != 0);
        self.vain_searches += u32::from(!is_leak);
        self.next_timed_search = Some(Instant::now() + (started.elapsed() * SEARCH_SPACING).min(MAX_SPACING));
        is_leak
    }

    fn take_unknown_sites(&mut self) -> Vec<u64> {
        allocations::take_kept_blocks(|blocks| self.unknown_sites(blocks)).unwrap_or_default()
    }

    /// Hides the known leaks among `blocks` from LeakSanitizer, and returns the sorted sites of the other roots.
    /// It handles the blocks' true addresses, which must not stay in its caller's frame.
    #[inline(never)]
    fn unknown_sites(&mut self, mut blocks: Vec<Block>) -> Vec<u64> {
        blocks.sort_unstable_by_key(|block| std::cmp::Reverse(block.hidden_address));
        let roots: Vec<(u64, &Block)> = roots(&references(&blocks))
            .into_iter()
            .map(|root| (self.site_of(&blocks[root]), &blocks[root]))
            .collect();
        let is_known = |sites: &[u64]| self.known.as_ref().is_some_and(|known| known.has(sites));
        let unknown = unknown_among(roots.iter().map(|&(site, _)| site).collect(), is_known);
        let mut has_known_leak = false;
        for (_, block) in roots.iter().filter(|(site, _)| unknown.binary_search(site).is_err()) {
            SANITIZER.ignore_block.iter().for_each(|ignore| ignore(!block.hidden_address));
            has_known_leak = true;
        }
        if has_known_leak {
            self.leaked_bytes += blocks.iter().map(|block| block.len + BLOCK_OVERHEAD).sum::<usize>();
        }
        if self.leaked_bytes > MAX_LEAKED_BYTES {
            self.request_restart.take().iter().for_each(|request| request());
        }
        unknown
    }

    /// Returns a site that is the same in every process, wherever its modules are loaded.
    fn site_of(&mut self, block: &Block) -> u64 {
        let mut stack = block.stack();
        let own_frames = stack.iter().position(|frame| self.caller.contains(frame)).unwrap_or(stack.len());
        stack[own_frames..].fill(0);
        *self.sites.entry(stack).or_insert_with(|| generic_hash_std(&stack.map(shim::offset_in_module)))
    }
}
