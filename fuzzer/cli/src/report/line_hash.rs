//! The `primaryLocationLineHash` by which GitHub's code scanning knows an alert again.

/// A line's hash is of so many characters from its start, without spaces and tabs.
const WINDOW: usize = 100;
const BASE: u64 = 37;
/// This follows the last character, and zeros follow it.
const END: u16 = u16::MAX;

/// The hash of the line with this `number` in `source`, and how many lines up to that one have it.
pub(super) fn line_hash(source: &str, number: u32) -> Option<String> {
    let text = source.replace("\r\n", "\n").replace('\r', "\n").replace([' ', '\t'], "");
    let units = Vec::from_iter(text.encode_utf16().chain([END]));
    let starts = (0..units.len()).filter(|&index| index == 0 || units[index - 1] == u16::from(b'\n'));
    let hash_from = |start: usize| {
        let window = units[start..].iter().chain(std::iter::repeat(&0)).take(WINDOW);
        window.fold(0u64, |hash, &unit| hash.wrapping_mul(BASE).wrapping_add(unit.into()))
    };
    let hashes = Vec::from_iter(starts.take(number as usize).map(hash_from));
    let own = hashes.get((number as usize).checked_sub(1)?)?;
    Some(format!("{own:x}:{}", hashes.iter().filter(|hash| *hash == own).count()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_the_hash_that_github_gives_it() {
        assert_eq!(line_hash("", 1).unwrap(), "c129715d7a2bc9a3:1");
        for source in ["a\nb\nc\nd", "\ta\r\n b\r\nc \r\nd"] {
            assert_eq!(line_hash(source, 2).unwrap(), "54703d4cd895b18:1");
        }
        assert!(line_hash(&"x\n".repeat(200), 3).unwrap().ends_with(":3"));
        assert_eq!([line_hash("a", 0), line_hash("a", 2)], [None, None]);
    }
}
