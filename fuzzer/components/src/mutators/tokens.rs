//! Byte strings that the program is likely to look for, and the mutations that plant them.

use std::collections::HashSet;

use super::editor::{Dice, Editor};
use super::replacement::Encoding;
use super::text::is_word_byte;
use crate::comparisons::ComparisonLog;

/// Longer runs of letters are tables or noise rather than words.
const MAX_WORD_LEN: usize = 32;
/// The most tokens taken from comparisons at run time.
const MAX_LEARNED: usize = 4096;

/// A list without duplicates.
#[derive(Debug, Clone, Default)]
struct Pool {
    list: Vec<Box<[u8]>>,
    known: HashSet<Box<[u8]>>,
}

impl Pool {
    fn add(&mut self, token: &[u8]) {
        if !token.is_empty() && !self.known.contains(token) {
            self.known.insert(token.into());
            self.list.push(token.into());
        }
    }

    fn pick(&self, dice: &mut Dice) -> Option<&[u8]> {
        dice.pick(&self.list).map(|token| &**token)
    }
}

/// Tokens from the user's dictionaries, from the program's constants and from its comparisons.
#[derive(Debug, Clone, Default)]
pub struct Tokens {
    dictionary: Pool,
    compared: Pool,
    /// Strings that are one word: mostly names and keywords.
    names: Pool,
    /// The words of longer strings.
    words: Pool,
    /// All longer strings, end to end.
    prose: Vec<u8>,
    learned: usize,
}

impl Tokens {
    /// Adds an entry of the user's dictionary.
    pub fn add_entry(&mut self, token: &[u8]) {
        self.dictionary.add(token);
    }

    /// Adds bytes that the program compares with something.
    #[doc(hidden)]
    pub fn add_compared(&mut self, token: &[u8]) {
        self.compared.add(token);
    }

    /// Adds a string constant of the program's.
    #[doc(hidden)]
    pub fn add_text(&mut self, text: &[u8]) {
        if text.len() <= MAX_WORD_LEN && !text.iter().any(u8::is_ascii_whitespace) {
            self.names.add(text);
            return;
        }
        let words = text.split(|&byte| !is_word_byte(byte));
        words.filter(|word| (2..=MAX_WORD_LEN).contains(&word.len())).for_each(|word| self.words.add(word));
        self.prose.extend_from_slice(text);
        self.prose.push(b' ');
    }

    /// The entries of the dictionary, and the bytes that the program compares with something.
    pub(crate) fn entries_and_operands(&self) -> impl Iterator<Item = &[u8]> {
        self.dictionary.list.iter().chain(&self.compared.list).map(|token| &**token)
    }

    /// Keeps the constants of `log` that are too wide to guess, for use in other inputs.
    pub(crate) fn learn(&mut self, log: &ComparisonLog) {
        if self.learned >= MAX_LEARNED {
            return;
        }
        let before = self.compared.list.len();
        for comparison in log.integers().iter().filter(|comparison| comparison.constant != 0) {
            let encoding = Encoding { width: usize::from(comparison.width).min(8), big_endian: false };
            let mut bytes = encoding.write(comparison.wanted);
            if bytes.iter().filter(|&&byte| byte != 0 && byte != 0xff).count() >= 2 {
                self.compared.add(&bytes);
                bytes.reverse();
                self.compared.add(&bytes);
            }
        }
        self.learned += self.compared.list.len() - before;
    }

    /// A token that is known to matter.
    fn certain(&self, dice: &mut Dice) -> Option<&[u8]> {
        let (first, second) = (&self.dictionary, &self.compared);
        let (first, second) = if dice.one_in(3) { (second, first) } else { (first, second) };
        first.pick(dice).or_else(|| second.pick(dice))
    }

    /// A short piece of the program's longer strings.
    pub(super) fn fragment(&self, dice: &mut Dice) -> Option<&[u8]> {
        let len = 2 + dice.below(9);
        Some(&self.prose[dice.place(len, self.prose.len())?])
    }

    pub(super) fn prose(&self) -> &[u8] {
        &self.prose
    }

    /// A token of any kind.
    pub(super) fn any(&self, dice: &mut Dice) -> Option<&[u8]> {
        match dice.below(8) {
            0 => self.certain(dice),
            1 | 2 if !self.dictionary.list.is_empty() => self.dictionary.pick(dice),
            1..=4 => self.names.pick(dice),
            5 | 6 => self.words.pick(dice),
            _ => self.fragment(dice),
        }
    }
}

pub(super) fn plant_certain<const OVERWRITE: bool>(
    Editor { input, dice, tokens, .. }: &mut Editor,
) -> Option<()> {
    let token = tokens.certain(dice)?;
    input.plant(dice, token, OVERWRITE)
}

pub(super) fn plant_any(Editor { input, dice, tokens, .. }: &mut Editor) -> Option<()> {
    let (token, overwrite) = (tokens.any(dice)?, dice.one_in(2));
    input.plant(dice, token, overwrite)
}

/// Decodes the sections that `region-pass/src/GatherTokens.cpp` wrote.
pub fn tokens_in<'a>(sections: impl IntoIterator<Item = &'a [u8]>) -> Tokens {
    let mut tokens = Tokens::default();
    for mut section in sections {
        while let [kind, low, high, rest @ ..] = section
            && let Some((token, rest)) = rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())
        {
            if *kind == 0 {
                tokens.add_text(token)
            } else {
                tokens.add_compared(token)
            }
            section = rest;
        }
    }
    tokens
}
