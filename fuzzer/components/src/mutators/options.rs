//! Mutates a program's command line, by the options that the program is known to have.

use libafl_bolts::rands::StdRand;
use serde::{Deserialize, Serialize};

use super::Tokens;
use super::random::MutationRand;

/// The most options in one input, and the most bytes in a value.
const MAX_OPTIONS: usize = 12;
const MAX_VALUE_LEN: usize = 64;
/// The numbers at which a program's checks and types change.
const EDGE_NUMBERS: [i64; 14] = [0, 1, -1, 2, 8, 16, 32, 64, 100, 127, 255, 256, 1000, 65536];
/// What stands between two numbers in a size, a range or a list.
const SEPARATORS: [&str; 7] = [",", "x", "-", ":", ".", "+", "/"];
/// `@@` is replaced by the input's path, and the others are names at which a program can write.
const OTHER_VALUES: [&str; 6] = ["@@", "out", ".", "", "a=1", "%s"];

/// Where an option's value goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ValuePlace {
    /// It has none.
    Nowhere,
    /// Straight after its name, as in `-O2` or `--level=2`, where the name is `--level=`.
    Attached,
    /// In the next argument.
    Next,
}

/// One way to write one of a program's options.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgramOption {
    /// Its name, with its dashes.
    pub name: String,
    /// See [`ValuePlace`].
    pub place: ValuePlace,
    /// The values that it is known to take.
    pub values: Vec<String>,
}

impl ProgramOption {
    /// The arguments that give it this `value`.
    pub fn words(&self, value: &str) -> Vec<String> {
        match self.place {
            ValuePlace::Nowhere => vec![self.name.clone()],
            ValuePlace::Attached => vec![format!("{}{value}", self.name)],
            ValuePlace::Next => vec![self.name.clone(), value.into()],
        }
    }

    fn has_made(&self, word: &str) -> bool {
        word == self.name || self.place == ValuePlace::Attached && word.starts_with(&self.name)
    }
}

/// Whether `word` begins an option, and so is no value.
fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-') && word != "-1"
}

/// Splits the `lines` of arguments into options, each with its value.
fn groups_in(lines: &str) -> Vec<Vec<String>> {
    let words = Vec::from_iter(lines.lines().map(String::from));
    words.chunk_by(|_, next| !is_option(next)).map(Vec::from).collect()
}

/// Adds, removes and changes the options of a command line.
#[derive(Debug)]
pub(crate) struct OptionMutator {
    options: Vec<ProgramOption>,
    tokens: Tokens,
    rand: MutationRand,
}

impl OptionMutator {
    /// Makes a mutator, which takes a value from `tokens` now and then.
    pub(crate) fn new(options: Vec<ProgramOption>, tokens: Tokens) -> Self {
        Self { options, tokens, rand: MutationRand(StdRand::with_seed(0)) }
    }

    fn number(&mut self) -> i64 {
        let rand = &mut self.rand;
        match rand.below(4) {
            0 => rand.pick(&EDGE_NUMBERS).copied().unwrap_or(0),
            1 => rand.below(100) as i64,
            _ => rand.below(10) as i64,
        }
    }

    fn value(&mut self, option: usize) -> String {
        if !self.rand.one_in(4)
            && let Some(known) = self.rand.pick(&self.options[option].values)
        {
            return known.clone();
        }
        let value = match self.rand.below(8) {
            0 => self.rand.pick(&OTHER_VALUES).copied().unwrap_or_default().into(),
            1 => self.tokens.any(&mut self.rand).map(String::from_utf8_lossy).unwrap_or_default().into(),
            2 | 3 => (0..=self.rand.below(3)).fold(self.number().abs().to_string(), |list, _| {
                let separator = self.rand.pick(&SEPARATORS).copied().unwrap_or_default();
                format!("{list}{separator}{}", self.number().abs())
            }),
            _ => self.number().to_string(),
        };
        // A value that looks like an option could be a forbidden one.
        let is_fit = value.len() <= MAX_VALUE_LEN && value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        // In a file of arguments, a blank line and the spaces at the end of a line do not count.
        let value = value.trim_end();
        let is_blank = value.is_empty() && self.options[option].place == ValuePlace::Next;
        if is_fit && !is_blank && !is_option(value) { value } else { "1" }.into()
    }

    fn group(&mut self, option: usize) -> Vec<String> {
        let value = self.value(option);
        self.options[option].words(&value)
    }

    /// Returns a mutated form of the `lines` of some arguments. It may take options from those of a `donor`.
    pub(crate) fn mutate(&mut self, lines: &str, donor: &str, seed: u64) -> String {
        self.rand = MutationRand(StdRand::with_seed(seed));
        let mut groups = groups_in(lines);
        for _ in 0..1 << self.rand.below(3).saturating_sub(1) {
            let at = self.rand.below(groups.len());
            let maker = |group: &Vec<String>| {
                self.options
                    .iter()
                    .rposition(|option| option.place != ValuePlace::Nowhere && option.has_made(&group[0]))
            };
            let added = match (self.rand.below(8), groups.get(at).map(maker)) {
                (0, Some(_)) => {
                    groups.remove(at);
                    continue;
                }
                (1 | 2, Some(Some(option))) => {
                    groups[at] = self.group(option);
                    continue;
                }
                (3 | 4, _) if !donor.is_empty() => groups_in(donor),
                _ if self.options.is_empty() => continue,
                _ => {
                    let option = self.rand.below(self.options.len());
                    vec![self.group(option)]
                }
            };
            for group in added {
                groups.retain(|old| *old != group);
                groups.insert(self.rand.below(groups.len() + 1), group);
            }
        }
        while groups.len() > MAX_OPTIONS {
            groups.remove(self.rand.below(groups.len()));
        }
        Some(crate::arguments::lines_of(&groups.concat()))
            .filter(|lines| crate::arguments::are_valid(lines))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_form_is_made_and_no_other_option() {
        let option = |name: &str, place, values: &[&str]| ProgramOption {
            name: name.into(),
            place,
            values: values.iter().map(|&value| value.into()).collect(),
        };
        let options = vec![
            option("-v", ValuePlace::Nowhere, &[]),
            option("--mode=", ValuePlace::Attached, &["fast"]),
            option("-n", ValuePlace::Next, &[]),
        ];
        let mut tokens = Tokens::default();
        ["--forbidden", "two\nlines"].iter().for_each(|token| tokens.add_entry(token.as_bytes()));
        let mut mutator = OptionMutator::new(options, tokens);
        let (mut lines, mut seen) = (String::new(), BTreeSet::new());
        for seed in 0..3000 {
            lines = mutator.mutate(&lines, "-v\n", seed);
            let groups = groups_in(&lines);
            assert!(groups.len() <= MAX_OPTIONS, "{lines}");
            seen.extend(groups.into_iter().map(|group| group.join(" ")));
        }
        assert!(["-v", "--mode=fast", "-n 7", "-n @@"].iter().all(|group| seen.contains(*group)), "{seen:?}");
        assert!(
            seen.iter()
                .all(|group| group == "-v" || group.starts_with("--mode=") || group.starts_with("-n ")),
            "{seen:?}"
        );
    }
}
