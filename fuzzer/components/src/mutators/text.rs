//! Mutations for text, which cut only between words and keep brackets in pairs.
//!
//! A *lexeme* is a word, or one byte that is not part of a word. A *phrase* is a run of lexemes with balanced
//! brackets and quotes.
//!
//! The mutations use no grammar. On binary formats they find little, and the bandit then seldom picks them.

use std::io::Write;
use std::ops::Range;

use super::editor::{Editor, find, find_from};
use super::random::MutationRand;
use super::tokens::is_word_byte;

const PUNCTUATION: &[u8] = b"  \n,,;;..::==+-*/%<>&|^~!?#@$\\'\"`()[]{}";
const BRACKETS: [[u8; 2]; 8] = [*b"()", *b"()", *b"()", *b"[]", *b"{}", *b"<>", *b"\"\"", *b"''"];

/// Returns the word that contains offset `at`, or else the single byte there.
fn lexeme_at(text: &[u8], at: usize) -> Range<usize> {
    if !text.get(at).is_some_and(|&byte| is_word_byte(byte)) {
        return at..text.len().min(at + 1);
    }
    let before = text[..at].iter().rev().take_while(|&&byte| is_word_byte(byte)).count();
    at - before..at + text[at..].iter().take_while(|&&byte| is_word_byte(byte)).count()
}

/// Searches from a random offset for a `wanted` byte, and returns the lexeme that contains it.
fn random_lexeme(text: &[u8], rand: &mut MutationRand, wanted: impl Fn(u8) -> bool) -> Option<Range<usize>> {
    let from = rand.below(text.len());
    let at = (from..text.len()).chain(0..from).find(|&at| wanted(text[at]))?;
    Some(lexeme_at(text, at))
}

/// Returns an empty range at a random offset that is not inside a word.
fn random_gap(text: &[u8], rand: &mut MutationRand) -> Range<usize> {
    let lexeme = lexeme_at(text, rand.below(text.len()));
    let at = if rand.one_in(2) { lexeme.start } else { lexeme.end };
    at..at
}

/// Returns the phrase of up to `items` lexemes that begins at `start`. A bracketed or quoted group counts as
/// one.
fn phrase_from(text: &[u8], start: usize, mut items: usize) -> Range<usize> {
    let mut end = start;
    let mut depth = 0usize;
    while end < text.len() && (items > 0 || depth > 0) {
        match text[end] {
            b'(' | b'[' | b'{' => (depth, end) = (depth + 1, end + 1),
            b')' | b']' | b'}' if depth == 0 => break,
            b')' | b']' | b'}' => (depth, end) = (depth - 1, end + 1),
            quote @ (b'"' | b'\'') => end += memchr::memchr(quote, &text[end + 1..]).map_or(1, |len| len + 2),
            _ => end = lexeme_at(text, end).end,
        }
        if depth == 0 && !text[end - 1].is_ascii_whitespace() {
            items = items.saturating_sub(1);
        }
    }
    start..end
}

fn random_phrase(text: &[u8], rand: &mut MutationRand) -> Option<Range<usize>> {
    let start = lexeme_at(text, rand.below(text.len())).start;
    let most = 2 << rand.below(4);
    Some(phrase_from(text, start, 1 + rand.below(most))).filter(|phrase| !phrase.is_empty())
}

/// Replaces `range` by the scratch buffer, and adds a space wherever two words would otherwise merge.
fn replace_with_spacing(Editor { input, scratch, .. }: &mut Editor, range: Range<usize>) -> Option<()> {
    let joins =
        |a: Option<&u8>, b: Option<&u8>| a.zip(b).is_some_and(|(&a, &b)| is_word_byte(a) && is_word_byte(b));
    if joins(scratch.last(), input.bytes.get(range.end)) {
        scratch.push(b' ');
    }
    if joins(input.bytes[..range.start].last(), scratch.first()) {
        scratch.insert(0, b' ');
    }
    input.replace(range, scratch)
}

pub(super) fn word_to_token(editor: &mut Editor) -> Option<()> {
    let word = random_lexeme(editor.input.bytes, editor.rand, is_word_byte)?;
    editor.input.replace(word, editor.tokens.any(editor.rand)?)
}

/// Replaces a word by another word of this input or of the donor, so that names come to refer to each other.
pub(super) fn word_to_word(Editor { input, rand, donor, scratch, .. }: &mut Editor) -> Option<()> {
    let source = if rand.one_in(2) { *donor } else { &input.bytes[..] };
    source[random_lexeme(source, rand, is_word_byte)?].clone_into(scratch);
    input.replace(random_lexeme(input.bytes, rand, is_word_byte)?, scratch)
}

pub(super) fn insert_token(editor: &mut Editor) -> Option<()> {
    editor.tokens.any(editor.rand)?.clone_into(editor.scratch);
    match editor.rand.below(4) {
        0 => editor.scratch.insert(0, *editor.rand.pick(PUNCTUATION)?),
        1 => editor.scratch.push(*editor.rand.pick(PUNCTUATION)?),
        _ => {}
    }
    let gap = random_gap(editor.input.bytes, editor.rand);
    replace_with_spacing(editor, gap)
}

/// Inserts punctuation, with or without a word after it, or replaces a punctuation mark.
pub(super) fn punctuate(Editor { input, rand, scratch, .. }: &mut Editor) -> Option<()> {
    scratch.clear();
    for _ in 0..1 + usize::from(rand.one_in(4)) {
        scratch.push(*rand.pick(PUNCTUATION)?);
    }
    if rand.one_in(3) {
        return input.replace(random_lexeme(input.bytes, rand, |byte| byte.is_ascii_punctuation())?, scratch);
    }
    if rand.one_in(2) {
        scratch.extend_from_slice(&input.bytes[random_lexeme(input.bytes, rand, is_word_byte)?]);
    }
    input.replace(random_gap(input.bytes, rand), scratch)
}

pub(super) fn change_number(editor: &mut Editor) -> Option<()> {
    let Editor { input, rand, scratch, .. } = editor;
    let any_word = rand.one_in(4);
    let place =
        random_lexeme(input.bytes, rand, |byte| byte.is_ascii_digit() || any_word && is_word_byte(byte))?;
    let bits = if rand.one_in(2) { *rand.pick(&[7, 8, 15, 16, 31, 32, 63, 64])? } else { rand.below(65) };
    let boundary = (1u128 << bits) + rand.below(3) as u128 - 1;
    scratch.clear();
    scratch.extend(rand.one_in(4).then_some(b'-'));
    match rand.below(8) {
        0..=2 => write!(scratch, "{}", rand.length(usize::MAX) - 1),
        3 | 4 => write!(scratch, "{boundary}"),
        5 => write!(scratch, "{boundary:#x}"),
        6 => write!(scratch, "{}.{}", rand.length(usize::MAX) - 1, rand.below(100)),
        _ => write!(scratch, "{}e{}", rand.below(10), rand.below(700) as i32 - 350),
    }
    .ok()?;
    replace_with_spacing(editor, place)
}

pub(super) fn delete_phrase(Editor { input, rand, .. }: &mut Editor) -> Option<()> {
    input.replace(random_phrase(input.bytes, rand)?, &[])
}

/// Puts a phrase in brackets or quotes, perhaps as the argument of a token.
pub(super) fn wrap_phrase(editor: &mut Editor) -> Option<()> {
    let Editor { input, rand, tokens, scratch, .. } = editor;
    let phrase = random_phrase(input.bytes, rand)?;
    let &[open, close] = rand.pick(&BRACKETS)?;
    scratch.clear();
    if rand.one_in(2) {
        scratch.extend_from_slice(tokens.any(rand)?);
    }
    scratch.push(open);
    scratch.extend_from_slice(&input.bytes[phrase.clone()]);
    scratch.push(close);
    replace_with_spacing(editor, phrase)
}

/// Takes a phrase with another inside it, and repeats both the part before the inner one and the part after it. So
/// `f(x)` becomes `f(f(f(x)))`, and every bracket still has its partner.
pub(super) fn nest_phrase(Editor { input, rand, scratch, .. }: &mut Editor) -> Option<()> {
    let place = random_phrase(input.bytes, rand)?;
    let outer = &input.bytes[place.clone()];
    let inner = random_phrase(outer, rand)?;
    let most = input.limit.saturating_sub(input.len()).checked_div(outer.len() - inner.len())?;
    let depth = 1 + rand.length(most);
    scratch.clear();
    for (part, times) in [(0..inner.start, depth), (inner.clone(), 1), (inner.end..outer.len(), depth)] {
        (0..times).for_each(|_| scratch.extend_from_slice(&outer[part.clone()]));
    }
    input.replace(place, scratch)
}

/// Puts the scratch buffer between two words, or in place of a phrase.
fn put_phrase(editor: &mut Editor) -> Option<()> {
    let Editor { input, rand, .. } = editor;
    let place =
        if rand.one_in(2) { random_gap(input.bytes, rand) } else { random_phrase(input.bytes, rand)? };
    replace_with_spacing(editor, place)
}

pub(super) fn copy_phrase(editor: &mut Editor) -> Option<()> {
    editor.input.bytes[random_phrase(editor.input.bytes, editor.rand)?].clone_into(editor.scratch);
    put_phrase(editor)
}

pub(super) fn splice_phrase(editor: &mut Editor) -> Option<()> {
    editor.donor[random_phrase(editor.donor, editor.rand)?].clone_into(editor.scratch);
    put_phrase(editor)
}

/// Copies a phrase from the target's string constants. Targets often contain examples of their own input
/// language, in messages, templates and built-in scripts.
pub(super) fn copy_target_phrase(editor: &mut Editor) -> Option<()> {
    let long_strings = &editor.tokens.long_strings;
    long_strings[random_phrase(long_strings, editor.rand)?].clone_into(editor.scratch);
    put_phrase(editor)
}

/// Finds a lexeme that both inputs have, and copies what follows it in the donor. The copy ends at the next
/// such lexeme, or after a phrase. What is valid after the lexeme in the donor is probably valid after it
/// here.
pub(super) fn splice_after_lexeme(editor: &mut Editor) -> Option<()> {
    let Editor { input, rand, donor, scratch, .. } = editor;
    let anchor = random_lexeme(input.bytes, rand, |byte| !byte.is_ascii_whitespace())?;
    let lexeme = &input.bytes[anchor.clone()];
    let from = find_from(donor, lexeme, rand.below(donor.len()))?;
    let to_next = rand.one_in(2);
    let items = 1 + rand.below(6);
    let extent = |text: &[u8], start: usize| {
        let rest = start + lexeme.len();
        if to_next {
            start..find(&text[rest..], lexeme).map_or(text.len(), |len| rest + len)
        } else {
            start..phrase_from(text, rest, items).end
        }
    };
    donor[extent(donor, from)].clone_into(scratch);
    let place = if rand.one_in(2) { anchor.start..anchor.start } else { extent(input.bytes, anchor.start) };
    replace_with_spacing(editor, place)
}

/// Prepends or appends the whole donor, so that one input can set up state for the other.
pub(super) fn concatenate(Editor { input, rand, donor, scratch, .. }: &mut Editor) -> Option<()> {
    scratch.clear();
    scratch.extend_from_slice(donor);
    let separator = rand.pick(&[Some(b';'), Some(b'\n'), Some(b' '), None])?;
    let at = if rand.one_in(2) { 0 } else { input.len() };
    let joint = if at == 0 { scratch.len() } else { 0 };
    scratch.splice(joint..joint, *separator);
    input.replace(at..at, scratch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_takes_groups_whole_and_stays_inside_its_own() {
        let text = b"f(a, (b), ')') + \"x y\") z";
        let phrase = |start, items| std::str::from_utf8(&text[phrase_from(text, start, items)]).unwrap();
        assert_eq!(phrase(0, 1), "f");
        assert_eq!(phrase(0, 2), "f(a, (b), ')')");
        assert_eq!(phrase(2, 3), "a, (b)");
        assert_eq!(phrase(15, 9), "+ \"x y\"");
    }
}
