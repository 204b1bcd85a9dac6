//! Decides what each of a worker's subsets starts from, and for how long it is fuzzed.
//!
//! Every other subset is an *island*. It is drawn from the oldest inputs only, so it can take another way than the campaign took.

/// The first subset is fuzzed for this many ticks, which is about 5 s. Later ones get more by this power of their number,
/// since an island must catch up with the campaign before it can add to it.
const FIRST_LENGTH: f64 = 1.5e10;
const GROWTH: f64 = 1.5;
/// The range of the number of draws, as shares of the inputs that are drawn from.
const DRAWN_SHARES: std::ops::Range<f64> = 0.05..0.95;
/// An island is drawn from at most this many inputs, since the seeds of a resumed run are its whole corpus.
const MAX_ISLAND_POOL: usize = 256;

/// How many of the oldest inputs the subset of this `number` is drawn from. The first subset has the number 1.
pub fn pool(number: u32, corpus: usize, seeds: usize) -> usize {
    if number.is_multiple_of(2) { corpus } else { corpus.min(seeds.clamp(1, MAX_ISLAND_POOL)) }
}

/// How many inputs to draw from a `pool`, for a `random` number from 0 to 1.
pub fn draws(pool: usize, random: f64) -> u32 {
    let share = DRAWN_SHARES.start + (DRAWN_SHARES.end - DRAWN_SHARES.start) * random;
    (share * pool as f64).ceil() as u32
}

/// The ticks for which the subset of this `number` is fuzzed.
pub fn length(number: u32) -> f64 {
    FIRST_LENGTH * f64::from(number).powf(GROWTH)
}

#[test]
fn islands_and_random_parts_take_turns_and_grow_longer() {
    for (number, corpus, seeds, expected) in
        [(1, 900, 20, 20), (2, 900, 20, 900), (3, 900, 900, 256), (3, 5, 20, 5), (5, 900, 0, 1), (5, 0, 0, 0)]
    {
        assert_eq!(pool(number, corpus, seeds), expected);
    }
    assert_eq!([draws(0, 0.5), draws(1, 0.0), draws(30, 0.0), draws(30, 1.0)], [0, 1, 2, 29]);
    assert_eq!(length(16), 64.0 * length(1));
}
