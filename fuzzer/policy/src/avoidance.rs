//! Learns which bytes make an input *costly*: one that crashes, hangs or is cut short, and so ends its process.
//!
//! A [`Rule`] is a few ranges of values at fixed offsets. It holds for several costly inputs, and for none of the
//! inputs that have lately passed. The caller then runs inputs that match it only now and then.

use std::collections::VecDeque;

/// Rules look only at this many bytes from the start of an input.
const MAX_OFFSET: usize = 512;
/// How many of the latest costly and passing inputs are kept.
const MAX_COSTLY: usize = 32;
const MAX_PASSING: usize = 1024;
/// A rule must explain this many costly inputs, against this many that pass.
const MIN_EXPLAINED: usize = 4;
const MIN_PASSING: usize = 32;
/// The most tests in a rule.
pub const MAX_TESTS: usize = 4;

/// It holds for an input whose byte at `offset` is from `low` to `high`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ByteTest {
    /// The offset.
    pub offset: u16,
    /// The lowest value.
    pub low: u8,
    /// The highest value.
    pub high: u8,
}

impl ByteTest {
    #[inline]
    fn holds(self, input: &[u8]) -> bool {
        input.get(usize::from(self.offset)).is_some_and(|byte| (self.low..=self.high).contains(byte))
    }
}

/// See the [module](self). A rule of fewer tests repeats its last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rule(pub [ByteTest; MAX_TESTS]);

impl Rule {
    /// Whether all its tests hold for `input`.
    #[inline]
    pub fn matches(&self, input: &[u8]) -> bool {
        self.0.iter().all(|test| test.holds(input))
    }
}

/// The beginnings of the latest inputs, from which rules are learned.
#[derive(Debug, Default)]
pub struct Learner {
    /// The costly inputs that no rule explains.
    costly: VecDeque<Vec<u8>>,
    passing: VecDeque<Vec<u8>>,
}

fn remember(inputs: &mut VecDeque<Vec<u8>>, input: &[u8], most: usize) {
    inputs.push_front(input[..input.len().min(MAX_OFFSET)].into());
    inputs.truncate(most);
}

/// Counts the inputs that have each value at `offset`.
fn histogram(inputs: &[&[u8]], offset: usize) -> [u16; 256] {
    let mut counts = [0; 256];
    inputs.iter().filter_map(|input| input.get(offset)).for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}

/// Finds the test that holds for `example` and best tells `costly` from `passing`, by FOIL's information gain.
fn best_test(example: &[u8], costly: &[&[u8]], passing: &[&[u8]]) -> Option<ByteTest> {
    let precision = |costly: usize, passing: usize| (costly as f64 / (costly + passing) as f64).ln();
    let before = precision(costly.len(), passing.len());
    let mut best = None;
    let mut best_gain = 0.0;
    for (offset, &byte) in example.iter().enumerate() {
        let costly_counts = histogram(costly, offset);
        let passing_counts = histogram(passing, offset);
        let value = usize::from(byte);
        // A range grows over values that no passing input has, as far as the last costly one.
        let grow = |values: &mut dyn Iterator<Item = usize>| {
            values
                .take_while(|&next| passing_counts[next] == 0)
                .filter(|&next| costly_counts[next] > 0)
                .last()
                .unwrap_or(value)
        };
        let widest = (grow(&mut (0..value).rev()), grow(&mut (value + 1..256)));
        // The range of all values tests only the length.
        for (low, high) in [(value, value), widest, (0, 255)] {
            let count =
                |counts: &[u16]| counts[low..=high].iter().map(|&count| usize::from(count)).sum::<usize>();
            let explained = count(&costly_counts);
            let gain = explained as f64 * (precision(explained, count(&passing_counts)) - before);
            if explained >= MIN_EXPLAINED && gain > best_gain {
                best_gain = gain;
                best = Some(ByteTest { offset: offset as u16, low: low as u8, high: high as u8 });
            }
        }
    }
    best
}

impl Learner {
    /// Remembers an input that has passed.
    pub fn add_passing(&mut self, input: &[u8]) {
        remember(&mut self.passing, input, MAX_PASSING);
    }

    /// Remembers a costly input that no rule matches.
    pub fn add_costly(&mut self, input: &[u8]) {
        remember(&mut self.costly, input, MAX_COSTLY);
    }

    /// Looks for a rule that matches the latest costly input. It takes a few milliseconds.
    pub fn learn(&mut self) -> Option<Rule> {
        let example = self.costly.front().filter(|_| self.passing.len() >= MIN_PASSING)?;
        let mut costly: Vec<&[u8]> = self.costly.iter().map(Vec::as_slice).collect();
        let mut passing: Vec<&[u8]> = self.passing.iter().map(Vec::as_slice).collect();
        let mut rule = Rule::default();
        for index in 0..MAX_TESTS {
            let test = best_test(example, &costly, &passing)?;
            rule.0[index..].fill(test);
            costly.retain(|input| test.holds(input));
            passing.retain(|input| test.holds(input));
            if passing.is_empty() {
                self.costly.retain(|input| !rule.matches(input));
                return Some(rule);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes children of a few parents, as mutation would.
    fn inputs(seed: u64) -> impl Iterator<Item = Vec<u8>> {
        let mut state = seed;
        let mut random = move || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize
        };
        std::iter::repeat_with(move || {
            let mut input = [&b"IM\x01picture"[..], b"text \xf0 here", b"\0\0\xff\0"][random() % 3].to_vec();
            for _ in 0..=random() % 3 {
                let at = random() % input.len();
                input[at] = random() as u8;
            }
            input
        })
    }

    #[test]
    fn rules_soon_catch_most_costly_inputs_and_few_others() {
        let conditions: [fn(&[u8]) -> bool; 3] = [
            |input| input[0] == b'A',
            |input| input.starts_with(b"IM") && input[2] > 128,
            |input| input.len() > 4 && (input[1] < 8 || input[4] == 0xff),
        ];
        for (nth, is_costly) in conditions.into_iter().enumerate() {
            let mut learner = Learner::default();
            let mut rules: Vec<Rule> = Vec::new();
            for input in inputs(1).take(100_000) {
                match (rules.iter().any(|rule| rule.matches(&input)), is_costly(&input)) {
                    (true, _) => {}
                    (false, false) => learner.add_passing(&input),
                    (false, true) => {
                        learner.add_costly(&input);
                        rules.extend(learner.learn());
                    }
                }
            }
            let (costly, passing): (Vec<_>, Vec<_>) =
                inputs(2).take(100_000).partition(|input| is_costly(input));
            let matched = |inputs: &[Vec<u8>]| {
                inputs.iter().filter(|input| rules.iter().any(|rule| rule.matches(input))).count() as f64
                    / inputs.len() as f64
            };
            assert!(
                matched(&costly) > 0.9 && matched(&passing) < 0.05,
                "{nth}: {} {} {rules:?}",
                matched(&costly),
                matched(&passing)
            );
        }
    }

    #[test]
    fn nothing_is_learned_if_the_same_bytes_also_pass() {
        let mut learner = Learner::default();
        inputs(1).take(500).for_each(|input| learner.add_passing(&input));
        inputs(1).take(20).for_each(|input| learner.add_costly(&input));
        assert_eq!(learner.learn(), None);
    }
}
