//! The dictionary: byte strings that the target is likely to look for.

use indexmap::IndexSet;

use super::encoding::Encoding;
use super::random::MutationRand;
use crate::comparisons::ComparisonLog;

/// Longer runs of letters are tables or noise rather than words.
const MAX_WORD_LEN: usize = 32;
/// The most tokens taken from comparisons at run time.
const MAX_LEARNED: usize = 4096;

/// Whether `byte` can be part of a word, such as a name or a number.
pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// A list of tokens without duplicates.
#[derive(Debug, Clone, Default)]
struct TokenList(IndexSet<Box<[u8]>>);

impl TokenList {
    fn add(&mut self, token: &[u8]) {
        if !token.is_empty() && !self.0.contains(token) {
            self.0.insert(token.into());
        }
    }

    fn pick(&self, rand: &mut MutationRand) -> Option<&[u8]> {
        self.0.get_index(rand.below(self.0.len())).map(|token| &**token)
    }
}

/// The dictionary for havoc, like LibAFL's `Tokens`.
///
/// It holds tokens from the user's dictionaries, from the target's string constants and from its comparisons.
#[derive(Debug, Clone, Default)]
#[doc(alias("dictionary", "autotokens"))]
pub struct Tokens {
    dictionary: TokenList,
    /// Constants that the target compares with something.
    compared: TokenList,
    /// String constants that are one word. Most are names and keywords.
    names: TokenList,
    /// The words of longer strings.
    words: TokenList,
    /// All the longer strings, joined by spaces.
    pub(super) long_strings: Vec<u8>,
    /// The number of tokens in `compared` that were added at run time.
    learned: usize,
}

impl Tokens {
    /// Adds an entry of the user's dictionary.
    pub fn add_entry(&mut self, token: &[u8]) {
        self.dictionary.add(token);
    }

    /// Adds bytes that the target compares with something.
    pub(crate) fn add_compared(&mut self, token: &[u8]) {
        self.compared.add(token);
    }

    /// Adds one of the target's string constants.
    pub(crate) fn add_text(&mut self, text: &[u8]) {
        if text.len() <= MAX_WORD_LEN && !text.iter().any(u8::is_ascii_whitespace) {
            self.names.add(text);
            return;
        }
        let words = text.split(|&byte| !is_word_byte(byte));
        words.filter(|word| (2..=MAX_WORD_LEN).contains(&word.len())).for_each(|word| self.words.add(word));
        self.long_strings.extend_from_slice(text);
        self.long_strings.push(b' ');
    }

    /// The entries of the dictionary, and the bytes that the program compares with something.
    pub(crate) fn entries_and_operands(&self) -> impl Iterator<Item = &[u8]> {
        self.dictionary.0.iter().chain(&self.compared.0).map(|token| &**token)
    }

    /// Adds the integer constants in `log` that are too wide to guess, so that other inputs can use them.
    pub(crate) fn learn(&mut self, log: &ComparisonLog) {
        if self.learned >= MAX_LEARNED {
            return;
        }
        let before = self.compared.0.len();
        for comparison in log.integers().iter().filter(|comparison| comparison.constant != 0) {
            let encoding = Encoding { width: usize::from(comparison.width).min(8), big_endian: false };
            let mut bytes = encoding.write(comparison.wanted);
            if bytes.iter().filter(|&&byte| byte != 0 && byte != 0xff).count() >= 2 {
                self.compared.add(&bytes);
                bytes.reverse();
                self.compared.add(&bytes);
            }
        }
        self.learned += self.compared.0.len() - before;
    }

    /// Returns a token that the target is known to look for: a dictionary entry or a compared constant.
    pub(super) fn known_to_matter(&self, rand: &mut MutationRand) -> Option<&[u8]> {
        let first = &self.dictionary;
        let second = &self.compared;
        let (first, second) = if rand.one_in(3) { (second, first) } else { (first, second) };
        first.pick(rand).or_else(|| second.pick(rand))
    }

    /// Returns a short piece of the target's longer strings.
    pub(super) fn fragment(&self, rand: &mut MutationRand) -> Option<&[u8]> {
        let len = 2 + rand.below(9);
        Some(&self.long_strings[rand.place(len, self.long_strings.len())?])
    }

    /// Returns a token of any kind.
    pub(super) fn any(&self, rand: &mut MutationRand) -> Option<&[u8]> {
        match rand.below(8) {
            0 => self.known_to_matter(rand),
            1 | 2 if !self.dictionary.0.is_empty() => self.dictionary.pick(rand),
            1..=4 => self.names.pick(rand),
            5 | 6 => self.words.pick(rand),
            _ => self.fragment(rand),
        }
    }
}

/// Reads the tokens from the ELF sections that `region-pass/src/GatherTokens.cpp` wrote.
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
