//! A gradient descent that searches for bytes which make a computed value equal to a constant.
//!
//! The search does not know how the value is computed. It sees only the value that each input gives.

use std::ops::ControlFlow::{self, Continue};

/// An input byte that affects the value.
#[derive(Debug, Clone, Copy)]
pub(super) struct ByteSlope {
    /// The byte's offset.
    pub at: usize,
    /// What the value gains when the byte rises by 1.
    pub slope: i64,
}

/// The values that are still worth trying for one byte.
#[derive(Clone, Copy)]
struct ByteRange {
    low: i64,
    high: i64,
}

/// A search from one input.
pub(super) struct Descent<'a, F> {
    pub wanted: i64,
    /// The bytes that affect the value, with the steepest slope first.
    pub slopes: &'a [ByteSlope],
    /// Runs an input and returns its value, if the comparison was reached. It breaks to end the search.
    pub run: F,
}

/// An input, and its value.
#[derive(Clone)]
pub(super) struct Point {
    pub input: Vec<u8>,
    pub value: i64,
}

impl<B, F: FnMut(&[u8]) -> ControlFlow<B, Option<i64>>> Descent<'_, F> {
    /// Searches twice: first as if the value were a weighted sum of the bytes, and then as if it were made of
    /// their bits.
    pub(super) fn search(&mut self, start: Point) -> ControlFlow<B> {
        self.match_sum(start.clone())?;
        self.match_bits(start)
    }

    fn gap(&self, point: &Point) -> i64 {
        self.wanted.wrapping_sub(point.value)
    }

    /// Tries `byte` at offset `at`. Keeps it and returns true if the input then has a value that passes
    /// `accept`.
    fn step(
        &mut self,
        point: &mut Point,
        at: usize,
        byte: u8,
        accept: impl Fn(i64) -> bool,
    ) -> ControlFlow<B, bool> {
        let old = std::mem::replace(&mut point.input[at], byte);
        let value = if byte == old { None } else { (self.run)(&point.input)?.filter(|&value| accept(value)) };
        match value {
            Some(value) => point.value = value,
            None => point.input[at] = old,
        }
        Continue(value.is_some())
    }

    /// Changes each byte in turn, by as much as its slope says will bring the value closest to the constant.
    /// If a change does not help, the byte's range is narrowed and a smaller change is tried.
    fn follow_slopes(
        &mut self,
        point: &mut Point,
        slopes: &[ByteSlope],
        ranges: &mut [ByteRange],
    ) -> ControlFlow<B> {
        for (&ByteSlope { at, slope }, ByteRange { low, high }) in slopes.iter().zip(ranges) {
            let mut max_step = 255;
            loop {
                let wanted = self.wanted;
                let gap = self.gap(point);
                let byte = i64::from(point.input[at]);
                let ideal = ((gap as f64 / slope as f64).round() as i64).clamp(-max_step, max_step);
                let distance = ideal.clamp((*low - byte).min(0), (*high - byte).max(0));
                let is_closer = |value: i64| wanted.wrapping_sub(value).unsigned_abs() < gap.unsigned_abs();
                if !is_closer(point.value.wrapping_add(distance.wrapping_mul(slope))) {
                    break;
                }
                if !self.step(point, at, (byte + distance) as u8, is_closer)? {
                    *(if distance > 0 { &mut *high } else { &mut *low }) =
                        byte + distance - distance.signum();
                    max_step = (distance.abs() + 1) / 2;
                }
            }
        }
        Continue(())
    }

    /// Searches as if the value were a weighted sum of the bytes.
    fn match_sum(&mut self, mut best: Point) -> ControlFlow<B> {
        let slopes = self.slopes;
        let mut ranges = vec![ByteRange { low: 0, high: 255 }; slopes.len()];
        self.follow_slopes(&mut best, slopes, &mut ranges)?;
        // This handles carries. From the digits 199, the way to 201 is through 299: a byte with a steep slope
        // must overshoot, so that the bytes after it can bring the value back.
        for (rest, &ByteSlope { at, slope }) in (1..slopes.len()).zip(slopes) {
            let mut point = best.clone();
            let direction = self.gap(&best).signum() * slope.signum();
            let byte = point.input[at].saturating_add_signed(direction as i8);
            if self.step(&mut point, at, byte, |_| true)? {
                self.follow_slopes(&mut point, &slopes[rest..], &mut ranges[rest..])?;
                if self.gap(&point).unsigned_abs() < self.gap(&best).unsigned_abs() {
                    best = point;
                }
            }
        }
        Continue(())
    }

    /// Flips single bits, and keeps each flip that makes more bits of the value right.
    ///
    /// Probing flips only the lowest bit, so it misses a byte of which a field uses only the upper bits. The
    /// neighbours of each known byte are therefore tried too.
    fn match_bits(&mut self, mut point: Point) -> ControlFlow<B> {
        let mut places: Vec<usize> = self
            .slopes
            .iter()
            .flat_map(|&ByteSlope { at, .. }| at.saturating_sub(1)..point.input.len().min(at + 2))
            .collect();
        places.sort_unstable();
        places.dedup();
        for (at, bit) in places.into_iter().flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let wanted = self.wanted;
            let byte = point.input[at] ^ 1 << bit;
            let wrong_bits = move |value: i64| (wanted ^ value).count_ones();
            let before = wrong_bits(point.value);
            self.step(&mut point, at, byte, |value| wrong_bits(value) < before)?;
        }
        Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns an input for which `value` gives `wanted`, if 300 tries find one.
    fn solve(start: &[u8], wanted: i64, value: impl Fn(&[u8]) -> Option<i64>) -> Option<Vec<u8>> {
        let start = Point { input: start.into(), value: value(start).unwrap() };
        let byte_slope = |at: usize| {
            let mut input = start.input.clone();
            input[at] ^= 1;
            let slope = (value(&input)? - start.value) * if input[at] % 2 == 1 { 1 } else { -1 };
            Some(ByteSlope { at, slope })
        };
        let mut slopes: Vec<ByteSlope> = (0..start.input.len())
            .filter_map(byte_slope)
            .filter(|byte_slope| byte_slope.slope != 0)
            .collect();
        slopes.sort_by_key(|byte_slope| -byte_slope.slope.abs());
        let mut tries = 0..300;
        let run = |input: &[u8]| match value(input) {
            _ if tries.next().is_none() => ControlFlow::Break(None),
            Some(value) if value == wanted => ControlFlow::Break(Some(input.to_vec())),
            value => Continue(value),
        };
        Descent { wanted, slopes: &slopes, run }.search(start).break_value().flatten()
    }

    #[test]
    fn digits_are_found_across_carries() {
        for wanted in (1..100_000_000).step_by(1_234_567) {
            let parse = |input: &[u8]| str::from_utf8(input).ok()?.parse().ok().filter(|_| input[0] >= b'0');
            assert_eq!(solve(b"19990450", wanted, parse), Some(format!("{wanted:08}").into_bytes()));
        }
    }

    #[test]
    fn sums_and_packed_bits_are_found() {
        assert!(
            solve(&[9; 6], 1234, |input| Some(input.iter().map(|&byte| i64::from(byte)).sum())).is_some()
        );
        let field = |input: &[u8]| {
            Some(i64::from((u32::from_be_bytes(*input.first_chunk()?) ^ 0x5a5a) >> 3 & 0x3ffff))
        };
        assert!(solve(b"abcd", 0x2c0de, field).is_some());
    }
}
