//! Finds the families of named bits that a parameter for flags may take.

use std::sync::LazyLock;

use regex::Regex;

use crate::names::Words;

/// A flag that has one of these words changes what the caller must do, or what the library may.
pub(crate) const DANGEROUS: &str = "insitu inplace nocopy copy own owned owner free close static write create append trunc delete \
    unsafe trusted unchecked huge unlimited debug verbose trace internal private reserved deprecated thread";

/// Some constants that can be joined with `|`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Family {
    /// The name of its enum, if it has one.
    pub name: String,
    pub members: Vec<String>,
    /// The number of the header that brings it in, and its line in its own file.
    pub header: usize,
    pub line: usize,
}

pub(crate) fn is_bit(value: i128) -> bool {
    value > 0 && value < 1 << 32 && value.count_ones() == 1
}

/// Finds the runs of macros whose values are rising bits, in the output of `clang -E -dD`.
pub(crate) fn in_macros(text: &str, mut header_of: impl FnMut(&str) -> Option<usize>) -> Vec<Family> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"(?:0[xX](?<hex>[[:xdigit:]]+)|(?<decimal>\d+))[uUlL]*(?:\s*<<\s*(?<shift>\d+))?";
        Regex::new(&format!(
            r#"^# (?<line>\d+) "(?<file>.*)"|^#define (?<name>[A-Z]\w+) \(*\s*{number}\s*\)*\s*$"#
        ))
        .expect("the pattern is valid")
    });
    let (mut families, mut header, mut line, mut last) = (Vec::<Family>::new(), None, 0, i128::MAX);
    for found in text.lines().map(|text| LINE.captures(text)) {
        line += 1;
        let Some(found) = found else { continue };
        let number = |name, radix| i128::from_str_radix(found.name(name)?.as_str(), radix).ok();
        if let Some(file) = found.name("file") {
            (header, line) = (header_of(file.as_str()), number("line", 10).unwrap_or(1).max(1) as usize - 1);
        } else if let Some((header, value)) = header.zip(number("hex", 16).or(number("decimal", 10))) {
            let value = value << number("shift", 10).unwrap_or(0).min(32);
            let name = &found["name"];
            let is_next = |family: &&mut Family| {
                value > last && family.members[0].split('_').next() == name.split('_').next()
            };
            match families.last_mut().filter(is_next) {
                // A run that has a 3 counts, and has no bits.
                Some(_) if value == 3 => _ = families.pop(),
                _ if !is_bit(value) => {}
                Some(family) => family.members.push(name.into()),
                None => {
                    families.push(Family { name: String::new(), members: vec![name.into()], header, line })
                }
            }
            last = if is_bit(value) { value } else { i128::MAX };
        }
    }
    families.retain(|family| family.members.len() > 1);
    families
}

/// The family that suits a function which has these `words` with its parameter's, and is declared at this `place`.
pub(crate) fn choose<'a>(
    families: &'a [Family],
    words: &Words,
    (header, line): (usize, usize),
) -> Option<&'a Family> {
    let rank = |family: &Family| {
        let shared = |name: &String| words.shared_with(&Words::of(name));
        let common = family.members.iter().map(shared).min().unwrap_or(0).max(shared(&family.name));
        let is_before = family.header == header && family.line < line;
        (common > 0 || is_before).then_some((common, is_before, family.line))
    };
    families
        .iter()
        .filter_map(|family| Some((rank(family)?, family)))
        .max_by_key(|(rank, _)| *rank)
        .map(|(_, family)| family)
}

#[test]
fn rising_bits_are_a_family_and_the_nearest_that_shares_words_is_chosen() {
    let text = "# 1 \"stdio.h\"\n#define S_A 1\n#define S_B 2\n# 10 \"a.h\"\n#define A_STRICT 0x1\n#define A_ANY (1U << 4)\n\
                #define A_ONE 1\n#define A_TWO 2\n#define A_THREE 3\n#define A_PRINT_WIDE 1\n\n#define A_PRINT_SORTED 8";
    let families = in_macros(text, |file| (file == "a.h").then_some(0));
    let chosen =
        |name, line| choose(&families, &Words::of(name), (0, line)).map(|family| family.members.join(" "));
    assert_eq!(families.len(), 2);
    assert_eq!(chosen("load", 12).unwrap(), "A_STRICT A_ANY");
    assert_eq!(chosen("print", 12).unwrap(), "A_PRINT_WIDE A_PRINT_SORTED");
    assert_eq!(chosen("load", 2), None);
}
