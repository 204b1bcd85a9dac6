//! Finds the values of a target's variables in what it has printed or compared, and in the inputs that the fuzzer has
//! made of those comparisons.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use aho_corasick::AhoCorasick;

use crate::credentials::{self, looks_like_credential};
use crate::{Target, sanitizer_options};

/// A secret is known by any piece of this many bytes, since the fuzzer may copy a part of it, or one byte at a time.
const PIECE_LEN: usize = 6;
/// A shorter value, such as `1` or `true`, is everywhere by chance.
const MIN_LEN: usize = 5;
/// A value of only letters, up to this length, is taken for an ordinary word where it stands in a text.
const MAX_WORD_LEN: usize = 12;

#[derive(Debug, Clone)]
struct Value {
    name: String,
    text: String,
    /// Whether it looks like a credential, which the target has only because the user has named it.
    is_secret: bool,
}

/// The values of the variables that a target is given. They are shown as `${NAME}`.
#[derive(Debug, Clone, Default)]
pub struct Secrets {
    values: Vec<Value>,
    /// Finds the pieces of the secret ones, if there are any, and has the index in `values` of each piece.
    pieces: Option<(AhoCorasick, Vec<usize>)>,
}

/// Returns whether `c` joins the text beside it into one word, name or path.
fn joins(c: char) -> bool {
    c.is_alphanumeric() || "/_-".contains(c)
}

/// The pieces of a `secret`: as they are, and as languages print an array of bytes. None spans two lines.
fn pieces_of(secret: &str) -> Vec<Vec<u8>> {
    let forms = |piece: &[u8]| {
        let spelled =
            |spell: fn(&u8) -> String, between| Vec::from_iter(piece.iter().map(spell)).join(between).into();
        let hex = |byte: &u8| format!("{byte:02x}");
        [
            piece.into(),
            spelled(u8::to_string, ", "),
            spelled(u8::to_string, " "),
            spelled(hex, ""),
            spelled(hex, " "),
        ]
    };
    let pieces = secret.as_bytes().windows(PIECE_LEN.min(secret.len()));
    pieces.filter(|piece| !piece.contains(&b'\n')).flat_map(forms).collect()
}

impl Secrets {
    /// Collects those of `target`.
    pub fn of(target: &Target) -> Self {
        let inherited = credentials::inherited().iter();
        let inherited =
            inherited.map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::new(inherited.chain(target.variables.iter().cloned()))
    }

    fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let value = |(name, text): (String, String)| Value {
            is_secret: looks_like_credential(&name, &text),
            name,
            text,
        };
        let is_wanted = |value: &Value| {
            value.text.len() >= MIN_LEN && !sanitizer_options::VARIABLES.contains(&&*value.name)
        };
        let values: Vec<Value> =
            BTreeMap::from_iter(variables).into_iter().map(value).filter(is_wanted).collect();
        let secret = values.iter().enumerate().filter(|(_, value)| value.is_secret);
        let with_owner = |(index, value): (usize, &Value)| {
            pieces_of(&value.text).into_iter().map(move |piece| (piece, index))
        };
        let (pieces, owners): (Vec<Vec<u8>>, Vec<usize>) = secret.flat_map(with_owner).unzip();
        let finder = || AhoCorasick::new(&pieces).expect("an environment is far below the limit on patterns");
        Self { pieces: (!pieces.is_empty()).then(|| (finder(), owners)), values }
    }

    /// Returns the name of a secret of which `input` has a piece.
    pub fn secret_in(&self, input: &[u8]) -> Option<&str> {
        let (finder, owners) = self.pieces.as_ref()?;
        Some(&self.values[owners[finder.find(input)?.pattern()]].name)
    }

    /// Returns the name of a variable whose value the `operand` of a comparison is, has, or is a part of.
    pub fn variable_in(&self, operand: &[u8]) -> Option<&str> {
        let operand = &operand[..operand.iter().rposition(|&byte| byte != 0)? + 1];
        let has = |whole: &[u8], part: &[u8]| whole.windows(part.len()).any(|window| window == part);
        let matches = |Value { text, is_secret, .. }: &&Value| {
            let is_part = match () {
                () if *is_secret => operand.len() >= PIECE_LEN / 2 && has(text.as_bytes(), operand),
                // A path is made of ordinary words.
                () if text.starts_with('/') => {
                    operand.len() >= PIECE_LEN && text.as_bytes().starts_with(operand)
                }
                () => operand.len() >= PIECE_LEN && has(text.as_bytes(), operand),
            };
            is_part || operand == text.as_bytes() || text.len() > PIECE_LEN && has(operand, text.as_bytes())
        };
        self.secret_in(operand).or_else(|| Some(&self.values.iter().find(matches)?.name))
    }

    /// Like [`Self::variable_in`], for an operand that is a `number`.
    pub fn variable_in_number(&self, number: u64) -> Option<&str> {
        let len = 8 - number.leading_zeros() as usize / 8;
        let forms = [&number.to_le_bytes()[..len], &number.to_be_bytes()[8 - len..]].map(Vec::from);
        forms.into_iter().chain([number.to_string().into()]).find_map(|bytes| self.variable_in(&bytes))
    }

    /// Replaces the values in `text` by their names. A value that is no secret stays if it is a path of this machine or
    /// an ordinary word, without which a report could not be read.
    pub fn mask(&self, text: &str) -> String {
        let mut found: Vec<(Range<usize>, &str)> = Vec::new();
        if let Some((finder, owners)) = &self.pieces {
            let pieces = finder.find_overlapping_iter(text);
            found.extend(pieces.map(|piece| (piece.range(), &*self.values[owners[piece.pattern()]].name)));
        }
        for Value { name, text: value, .. } in self.values.iter().filter(|value| !value.is_secret) {
            let is_ordinary = || {
                value.len() <= MAX_WORD_LEN && value.chars().all(char::is_alphabetic)
                    || value.starts_with('/') && Path::new(value).exists()
            };
            let places = text.match_indices(&**value).map(|(at, _)| at..at + value.len());
            let stands_alone = |place: &Range<usize>| {
                !text[..place.start].ends_with(joins) && !text[place.end..].starts_with(joins)
            };
            found.extend(
                places.filter(|place| stands_alone(place) && !is_ordinary()).map(|place| (place, &**name)),
            );
        }
        found.sort_by_key(|(place, _)| place.start);
        let mut masked = String::new();
        let mut done = 0;
        for (place, name) in found {
            let start = text.floor_char_boundary(place.start);
            if start >= done {
                masked += &format!("{}${{{name}}}", &text[done..start]);
            }
            done = done.max(text.ceil_char_boundary(place.end));
        }
        masked + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Secrets {
        let variables = [
            ("TOKEN", "ghp_Zx81Qw7é"),
            ("PIN", "48213"),
            ("MODE", "a-plain-value"),
            ("KIND", "address"),
            ("CI", "true"),
            ("DIR", "/usr/bin"),
        ];
        Secrets::new(variables.into_iter().map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn an_input_has_a_secret_if_it_has_a_piece_of_it() {
        for (input, expected) in [
            ("..Zx81Qw..", Some("TOKEN")),
            ("ghp_Z", None),
            ("=48213", Some("PIN")),
            ("a-plain-value", None),
            ("", None),
        ] {
            assert_eq!(secrets().secret_in(input.as_bytes()), expected, "{input}");
        }
    }

    #[test]
    fn an_operand_is_known_by_the_whole_value_or_by_a_part() {
        let secrets = secrets();
        for (operand, expected) in [
            ("Zx8", Some("TOKEN")),
            ("a-plain\0\0", Some("MODE")),
            ("--a-plain-value", Some("MODE")),
            ("address", Some("KIND")),
            ("/usr/b", Some("DIR")),
            ("usr/bin", None),
            ("true", None),
            ("plain", None),
            ("\0", None),
        ] {
            assert_eq!(secrets.variable_in(operand.as_bytes()), expected, "{operand}");
        }
        let (low_first, high_first) = (u32::from_le_bytes(*b"Zx81"), u32::from_be_bytes(*b"Zx81"));
        for (number, expected) in [
            (low_first, Some("TOKEN")),
            (high_first, Some("TOKEN")),
            (48213, Some("PIN")),
            (u32::from(b'Z'), None),
            (0, None),
        ] {
            assert_eq!(secrets.variable_in_number(number.into()), expected, "{number}");
        }
    }

    #[test]
    fn a_text_keeps_its_words_and_its_paths() {
        for (text, expected) in [
            ("bad ghp_Zx81Qw7é, or Zx81Qw7", "bad ${TOKEN}, or ${TOKEN}"),
            ("Zx81Qw7è", "${TOKEN}"),
            ("right: [52, 56, 50, 49, 51]", "right: [${PIN}]"),
            ("0x3438323133", "0x${PIN}"),
            ("mode='a-plain-value'.", "mode='${MODE}'."),
            ("/src/a-plain-value/x.py", "/src/a-plain-value/x.py"),
            ("unknown address in /usr/bin is true", "unknown address in /usr/bin is true"),
        ] {
            assert_eq!(secrets().mask(text), expected);
        }
    }
}
