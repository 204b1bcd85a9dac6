//! The one pass over the counters after each execution: it classifies, compares and clears them.

use serde::{Deserialize, Serialize};

/// The number of counters in a block, which is the size of an AVX2 vector.
pub(super) const BLOCK: usize = 32;
pub(super) type Block = [u8; BLOCK];

/// The number of blocks that are tested for zero together.
#[cfg(target_arch = "x86_64")]
const GROUP: usize = 16;

/// Returns a hit count's bucket as one bit. The buckets are AFL's: 1, 2, 3, 4-7, 8-15, 16-31, 32-127,
/// 128-255.
pub const fn classify(count: u8) -> u8 {
    match count {
        0..=2 => count,
        3 => 4,
        4..=7 => 8,
        8..=15 => 16,
        16..=31 => 32,
        32..=127 => 64,
        128.. => 128,
    }
}

/// A sparse copy of one execution's classified counters: only the blocks that are not all zero, in order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct TouchedBlocks {
    /// The number of each block in the whole map.
    positions: Vec<u32>,
    blocks: Vec<Block>,
    /// The number of entries in use.
    len: usize,
}

impl TouchedBlocks {
    pub(super) fn with_capacity(blocks: usize) -> Self {
        Self { positions: vec![0; blocks], blocks: vec![[0; BLOCK]; blocks], len: 0 }
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Block)> {
        self.positions[..self.len].iter().map(|&position| position as usize).zip(&self.blocks)
    }

    pub(super) fn get(&self, edge: usize) -> u8 {
        self.search(edge).map_or(0, |index| self.blocks[index][edge % BLOCK])
    }

    pub(super) fn set(&mut self, edge: usize, value: u8) {
        let index = self.search(edge).unwrap_or_else(|index| {
            self.positions.copy_within(index..self.len, index + 1);
            self.blocks.copy_within(index..self.len, index + 1);
            (self.positions[index], self.blocks[index]) = ((edge / BLOCK) as u32, [0; BLOCK]);
            self.len += 1;
            index
        });
        self.blocks[index][edge % BLOCK] = value;
    }

    fn search(&self, edge: usize) -> Result<usize, usize> {
        self.positions[..self.len].binary_search(&((edge / BLOCK) as u32))
    }

    /// Classifies `counters`, appends their non-zero blocks to this list, and clears them. Their first block
    /// has the number `first`. Returns whether they had a feature that is not in `seen`.
    #[inline]
    pub(super) fn drain(&mut self, counters: &mut [u8], first: usize, seen: &[Block]) -> bool {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { self.drain_avx2(counters, first, seen) };
        }
        self.drain_portable(counters, first, seen)
    }

    fn drain_portable(&mut self, counters: &mut [u8], first: usize, seen: &[Block]) -> bool {
        let mut novel = 0;
        for (position, counts) in (first..).zip(counters.chunks_mut(BLOCK)) {
            if counts.iter().fold(0, |any, count| any | count) != 0 {
                let mut block = [0; BLOCK];
                for ((bucket, count), seen) in block.iter_mut().zip(counts).zip(seen[position]) {
                    *bucket = classify(std::mem::take(count));
                    novel |= *bucket & !seen;
                }
                (self.positions[self.len], self.blocks[self.len]) = (position as u32, block);
                self.len += 1;
            }
        }
        novel != 0
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn drain_avx2(&mut self, counters: &mut [u8], first: usize, seen: &[Block]) -> bool {
        use std::arch::x86_64::*;

        // SAFETY: both types are 32 bytes, and any contents are valid.
        let load = |block: Block| unsafe { std::mem::transmute::<Block, __m256i>(block) };
        // SAFETY: as above.
        let store = |vector: __m256i| unsafe { std::mem::transmute::<__m256i, Block>(vector) };
        let is_zero = |vector| _mm256_testz_si256(vector, vector) != 0;
        // A count's bucket is the greater of the buckets of its two nibbles, and a shuffle looks those up.
        let by_low = load(const { nibble_buckets(0) });
        let by_high = load(const { nibble_buckets(4) });
        let nibble = _mm256_set1_epi8(0x0f);

        let mut novel = _mm256_setzero_si256();
        let mut len = self.len;
        let positions = &mut self.positions[..];
        let touched = &mut self.blocks[..];
        let mut visit = |position: usize, counts: &mut Block| {
            let vector = load(std::mem::take(counts));
            let high = _mm256_and_si256(_mm256_srli_epi16(vector, 4), nibble);
            let buckets =
                _mm256_max_epu8(_mm256_shuffle_epi8(by_low, vector), _mm256_shuffle_epi8(by_high, high));
            novel = _mm256_or_si256(novel, _mm256_andnot_si256(load(seen[position]), buckets));
            (positions[len], touched[len]) = (position as u32, store(buckets));
            len += 1;
        };
        // This has a bit for each block of the group that is not all zero. A saturating pack turns two bytes into one,
        // which is zero only if both were, so four rounds leave one byte for each half of a block.
        let non_zero = |group: &[Block; GROUP]| {
            let pack = |a, b| _mm256_packs_epi16(a, b);
            let two = |at: usize| pack(load(group[at]), load(group[at + 1]));
            let eight = |at: usize| pack(pack(two(at), two(at + 2)), pack(two(at + 4), two(at + 6)));
            let halves = _mm256_cmpeq_epi8(pack(eight(0), eight(8)), _mm256_setzero_si256());
            let zero_halves = _mm256_movemask_epi8(halves) as u32;
            u64::from(!(zero_halves & zero_halves >> GROUP) as u16)
        };

        let (blocks, tail) = counters.as_chunks_mut::<BLOCK>();
        let mut position = first;
        // Which blocks are empty is hard to predict, so there is one loop for all the bits of a word.
        for chunk in blocks.chunks_mut(u64::BITS as usize) {
            let (groups, rest) = chunk.as_chunks::<GROUP>();
            let mut bits = rest.iter().rfold(0, |bits, &block| bits << 1 | u64::from(!is_zero(load(block))));
            bits = groups.iter().rfold(bits, |bits, group| bits << GROUP | non_zero(group));
            while bits != 0 {
                let offset = bits.trailing_zeros() as usize;
                visit(position + offset, &mut chunk[offset]);
                bits &= bits - 1;
            }
            position += chunk.len();
        }
        self.len = len;
        self.drain_portable(tail, position, seen) | !is_zero(novel)
    }
}

/// A lookup table of the bucket of each nibble at `shift`, repeated for each half of a vector.
#[cfg(target_arch = "x86_64")]
const fn nibble_buckets(shift: usize) -> Block {
    let (mut table, mut index) = ([0; BLOCK], 0);
    while index < BLOCK {
        table[index] = classify(((index % 16) << shift) as u8);
        index += 1;
    }
    table
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn both_passes_agree_with_the_definition(
            len in 1..5000usize,
            hits in prop::collection::vec((any::<usize>(), any::<u8>(), prop::bool::weighted(0.9)), 0..20),
        ) {
            let mut counters = vec![0; len];
            let mut seen = vec![[0; BLOCK]; len.div_ceil(BLOCK)];
            for (edge, count, known) in hits {
                counters[edge % len] = count;
                seen.as_flattened_mut()[edge % len] = if known { classify(count) } else { !classify(count) };
            }
            let buckets: Vec<u8> = counters.iter().map(|&count| classify(count)).collect();
            let novel = buckets.iter().zip(seen.as_flattened()).any(|(bucket, seen)| bucket & !seen != 0);
            for drain in [TouchedBlocks::drain, TouchedBlocks::drain_portable] {
                let mut touched = TouchedBlocks::with_capacity(seen.len());
                let mut counters = counters.clone();
                prop_assert_eq!(drain(&mut touched, &mut counters, 0, &seen), novel);
                prop_assert_eq!(counters, vec![0; len]);
                prop_assert_eq!(&(0..len).map(|edge| touched.get(edge)).collect::<Vec<_>>(), &buckets);
                prop_assert!(touched.iter().all(|(_, block)| *block != [0; BLOCK]));
            }
        }
    }
}
