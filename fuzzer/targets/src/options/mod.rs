//! Fuzzing a program's options: which arguments an input may bring, and where they go on the command line.

mod comparisons;
pub mod help;
mod learning;

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use kraken_os::text::command_line;
pub use learning::learn;
use libafl_kraken::arguments::split;
use serde::{Deserialize, Serialize};

use crate::{Kind, Target};

/// How a program's options are fuzzed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OptionFuzzing {
    /// The options that no input may have.
    pub forbidden: Vec<String>,
}

impl OptionFuzzing {
    /// Whether a program might take `word` for a forbidden option. It may allow several letters after one dash, a value after
    /// a letter, or a long name cut short.
    pub fn forbids(&self, word: &str) -> bool {
        let name = word.split('=').next().unwrap_or(word);
        let letters = name.strip_prefix('-').filter(|letters| !letters.starts_with('-')).unwrap_or_default();
        let has_letter = |option: &str| {
            option.strip_prefix('-').is_some_and(|letter| !letter.is_empty() && letters.contains(letter))
        };
        self.forbidden.iter().map(|forbidden| forbidden.trim_end_matches('=')).any(
            |forbidden| match forbidden.len() {
                ..=2 => word.starts_with(forbidden) || has_letter(forbidden),
                _ => name.len() > 2 && forbidden.starts_with(name),
            },
        )
    }
}

/// How many of a program's own `arguments` come before those of an input. A subcommand must stay first, and the user's
/// options come last, so that they win.
pub fn place_among(arguments: &[impl AsRef<[u8]>]) -> usize {
    let is_subcommand = |word: &[u8]| !word.starts_with(b"-") && crate::start::placeholder_in(word).is_none();
    arguments.iter().take_while(|word| is_subcommand(word.as_ref())).count()
}

impl Target {
    /// See [`place_among`].
    pub(crate) fn place_for_options(&self) -> usize {
        place_among(&Vec::from_iter(self.arguments.iter().map(|word| word.as_bytes())))
    }

    /// Fails if `input` has arguments that this target may not be given.
    pub fn check_arguments(&self, input: &[u8]) -> Result<()> {
        let lines = split(input).1;
        match &self.options {
            _ if lines.is_empty() || self.kind == Kind::Harness => Ok(()),
            None => {
                bail!("an input has arguments of its own: give --fuzz-options, so that the program gets them")
            }
            Some(options) => match lines.lines().find(|word| options.forbids(word)) {
                Some(word) => {
                    bail!("an input has the argument {}, which is forbidden", command_line(&[word]))
                }
                None => Ok(()),
            },
        }
    }

    /// The file that the target gets for `input`, and the lines of the arguments, unless it may not have those.
    #[inline]
    pub fn parts_of<'a>(&self, input: &'a [u8]) -> (&'a [u8], &'a str) {
        let (file, lines) = split(input);
        let is_allowed = |options: &OptionFuzzing| !lines.lines().any(|word| options.forbids(word));
        (file, if self.options.as_ref().is_some_and(is_allowed) { lines } else { "" })
    }

    /// Takes from `input` the arguments that this target may not be given, and returns whether it had any.
    pub fn admit(&self, input: &mut Vec<u8>) -> bool {
        let (file, lines) = self.parts_of(input);
        let len = if lines.is_empty() { file.len() } else { input.len() };
        input.drain(len..).len() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_forbidden_in_each_of_its_forms() {
        let options = OptionFuzzing { forbidden: ["-x", "--exec", "-cmd"].map(String::from).into() };
        for (words, expected) in [
            ("-x -xrm -7x -vxq --exec --exec=rm --ex --e=1 -cmd -cm", true),
            ("-y -y=x --x --executor -c x 1 -- -", false),
        ] {
            words.split(' ').for_each(|word| assert_eq!(options.forbids(word), expected, "{word}"));
        }
    }

    #[test]
    fn an_inputs_arguments_follow_a_subcommand() {
        for (arguments, expected) in
            [("@@", 0), ("-n @@", 0), ("x509 -in @@", 1), ("list if=@@", 1), ("a b", 2)]
        {
            assert_eq!(place_among(&Vec::from_iter(arguments.split(' '))), expected, "{arguments}");
        }
    }
}
