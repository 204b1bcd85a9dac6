//! Searches for bytes that make a computed value equal to a constant. It only knows what each try gave.

use std::ops::ControlFlow::{self, Continue};

/// A byte that moves the value: its place, and what the value gains when the byte rises by 1.
pub(super) type Lever = (usize, i64);

/// A search from one input. `run` gives an input's value, if it has one, or breaks the search off.
pub(super) struct Descent<'a, F> {
    pub wanted: i64,
    /// The most powerful first.
    pub levers: &'a [Lever],
    pub run: F,
}

/// An input, and its value.
#[derive(Clone)]
pub(super) struct Point {
    pub input: Vec<u8>,
    pub value: i64,
}

impl<B, F: FnMut(&[u8]) -> ControlFlow<B, Option<i64>>> Descent<'_, F> {
    /// Treats the value as a sum, and then as a set of bits.
    pub(super) fn search(&mut self, start: Point) -> ControlFlow<B> {
        self.add_up(start.clone())?;
        self.match_bits(start)
    }

    fn gap(&self, point: &Point) -> i64 {
        self.wanted.wrapping_sub(point.value)
    }

    /// Puts `byte` at `at` if the value then exists and `accept` likes it.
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

    /// Moves each of `levers` as far as narrows the gap. A byte at which that fails narrows its lever's range.
    fn slide(&mut self, point: &mut Point, levers: &[Lever], ranges: &mut [(i64, i64)]) -> ControlFlow<B> {
        for (&(at, slope), (low, high)) in levers.iter().zip(ranges) {
            let mut reach = 255;
            loop {
                let (wanted, gap, byte) = (self.wanted, self.gap(point), i64::from(point.input[at]));
                let ideal = ((gap as f64 / slope as f64).round() as i64).clamp(-reach, reach);
                let distance = ideal.clamp((*low - byte).min(0), (*high - byte).max(0));
                let is_closer = |value: i64| wanted.wrapping_sub(value).unsigned_abs() < gap.unsigned_abs();
                if !is_closer(point.value.wrapping_add(distance.wrapping_mul(slope))) {
                    break;
                }
                if !self.step(point, at, (byte + distance) as u8, is_closer)? {
                    *(if distance > 0 { &mut *high } else { &mut *low }) =
                        byte + distance - distance.signum();
                    reach = (distance.abs() + 1) / 2;
                }
            }
        }
        Continue(())
    }

    fn add_up(&mut self, mut best: Point) -> ControlFlow<B> {
        let (levers, mut ranges) = (self.levers, vec![(0, 255); self.levers.len()]);
        self.slide(&mut best, levers, &mut ranges)?;
        // From 199 the way to 201 is through 299: a stronger lever must overshoot for the weaker to come back.
        for (weaker, &(at, slope)) in (1..levers.len()).zip(levers) {
            let (mut point, direction) = (best.clone(), self.gap(&best).signum() * slope.signum());
            let byte = point.input[at].saturating_add_signed(direction as i8);
            if self.step(&mut point, at, byte, |_| true)? {
                self.slide(&mut point, &levers[weaker..], &mut ranges[weaker..])?;
                if self.gap(&point).unsigned_abs() < self.gap(&best).unsigned_abs() {
                    best = point;
                }
            }
        }
        Continue(())
    }

    /// A field may end in the upper bits of a byte, which then is no lever, so neighbours are tried too.
    fn match_bits(&mut self, mut point: Point) -> ControlFlow<B> {
        let mut places: Vec<usize> = self
            .levers
            .iter()
            .flat_map(|&(at, _)| at.saturating_sub(1)..point.input.len().min(at + 2))
            .collect();
        places.sort_unstable();
        places.dedup();
        for (at, bit) in places.into_iter().flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let (wanted, byte) = (self.wanted, point.input[at] ^ 1 << bit);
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

    /// The input with which `value` gives `wanted`, if 300 tries find it.
    fn solve(start: &[u8], wanted: i64, value: impl Fn(&[u8]) -> Option<i64>) -> Option<Vec<u8>> {
        let start = Point { input: start.into(), value: value(start).unwrap() };
        let lever = |at: usize| {
            let mut input = start.input.clone();
            input[at] ^= 1;
            Some((at, (value(&input)? - start.value) * if input[at] % 2 == 1 { 1 } else { -1 }))
        };
        let mut levers: Vec<Lever> =
            (0..start.input.len()).filter_map(lever).filter(|lever| lever.1 != 0).collect();
        levers.sort_by_key(|&(_, slope)| -slope.abs());
        let mut tries = 0..300;
        let run = |input: &[u8]| match value(input) {
            _ if tries.next().is_none() => ControlFlow::Break(None),
            Some(value) if value == wanted => ControlFlow::Break(Some(input.to_vec())),
            value => Continue(value),
        };
        Descent { wanted, levers: &levers, run }.search(start).break_value().flatten()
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
