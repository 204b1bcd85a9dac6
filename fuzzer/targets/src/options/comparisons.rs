//! Reads from a program's comparisons what it had hoped for in an argument.

use libafl_kraken::comparisons::Operands;

/// It ends the argument that is given for this. Its first character is in no real option, and it has no letter that could
/// be one. It is long, since a program that takes abbreviations compares only as much of a name as it was given.
pub(super) const PROBE: &str = "~_____________________________";
const SIGN: u8 = PROBE.as_bytes()[0];

/// What the argument `word` would have had to be for one of `comparisons` to hold. A program may have compared any end of it.
pub(super) fn wanted_for(word: &str, comparisons: impl Iterator<Item = Operands>) -> Vec<String> {
    let word = word.as_bytes();
    let start = word.iter().rposition(|&byte| byte == SIGN).unwrap_or(0);
    let replace = |seen: &[u8], wanted: &[u8]| {
        let at = start.checked_sub(seen.iter().position(|&byte| byte == SIGN)?)?;
        let is_seen = word[at..].iter().zip(seen).all(|(own, seen)| own.eq_ignore_ascii_case(seen));
        // A path would be that of this run's input.
        let is_fit = wanted.first().is_some_and(|&first| first != b'/')
            && wanted.iter().all(|byte| byte.is_ascii_graphic() && *byte != SIGN);
        (is_seen && is_fit).then(|| String::from_utf8_lossy(&[&word[..at], wanted].concat()).into_owned())
    };
    let sides = |operands| match operands {
        Operands::Bytes(sides) => Some(sides),
        Operands::Integers(sides) => {
            let [a, b] = sides.map(|side| {
                u8::try_from(side).ok().filter(|&byte| byte.is_ascii_alphanumeric() || byte == SIGN)
            });
            Some([vec![a?], vec![b?]])
        }
    };
    comparisons.filter_map(sides).filter_map(|[a, b]| replace(&a, &b).or_else(|| replace(&b, &a))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_other_side_takes_the_place_of_what_was_compared() {
        let bytes = |a: &str, b: &str| Operands::Bytes([a.into(), b.into()]);
        for (word, comparison, expected) in [
            ("--~kraken", bytes("--~kraken", "--fast"), Some("--fast")),
            ("--~kraken", bytes("level=", "~krake"), Some("--level=")),
            ("--~kraken", bytes("-~kraken", "-all"), Some("--all")),
            ("--mode=~kraken", bytes("~KRAKEN", "SLOW"), Some("--mode=SLOW")),
            ("-~kraken", Operands::Integers([b'v'.into(), b'~'.into()]), Some("-v")),
            ("-~kraken", Operands::Integers([0, b'~'.into()]), None),
            ("-~kraken", bytes("~other", "text"), None),
            ("-~kraken", bytes("-~kraken", "a b"), None),
            ("-o~kraken", bytes("~kraken", "/tmp/input"), None),
            ("-~kraken", bytes("long~", "words"), None),
        ] {
            assert_eq!(
                wanted_for(word, [comparison].into_iter()).first().map(String::as_str),
                expected,
                "{word}"
            );
        }
    }
}
