//! An input of a program whose options are fuzzed: the content of a file, and the arguments to add to the command line.
//!
//! In memory and in a store, such an input is one string of bytes. A *trailer* follows the file: the arguments with one on each
//! line, the length of those lines in four hexadecimal digits, and a mark. An input that has no arguments has no trailer.

const MARK: &[u8] = b" kraken-arguments-1\n";
const DIGITS: usize = 4;
/// The most bytes in the lines of one input's arguments.
pub const MAX_LEN: usize = 4096;

/// Whether `lines` can be an input's arguments. They are printable ASCII, so that they can be shown anywhere.
pub fn are_valid(lines: &str) -> bool {
    lines.len() <= MAX_LEN
        && lines.ends_with('\n')
        && lines.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~'))
}

/// Returns the file of `input`, and the lines of its arguments.
#[inline]
pub fn split(input: &[u8]) -> (&[u8], &str) {
    let parts = || {
        let (rest, digits) = input.strip_suffix(MARK)?.split_last_chunk::<DIGITS>()?;
        let len = usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        let (file, lines) = rest.split_at(rest.len().checked_sub(len)?);
        let lines = str::from_utf8(lines).ok().filter(|lines| are_valid(lines))?;
        (*digits == *format!("{len:04x}").as_bytes()).then_some((file, lines))
    };
    parts().unwrap_or((input, ""))
}

/// Makes an input of a `file` and the `lines` of its arguments, which must be [valid](are_valid) or empty.
pub fn join(file: &[u8], lines: &str) -> Vec<u8> {
    if lines.is_empty() {
        return file.into();
    }
    [file, lines.as_bytes(), format!("{:04x}", lines.len()).as_bytes(), MARK].concat()
}

/// The lines for these `words`.
pub fn lines_of(words: &[impl AsRef<str>]) -> String {
    words.iter().flat_map(|word| [word.as_ref(), "\n"]).collect()
}

/// Cuts the file of `input` to `max_len` bytes, and returns whether it was longer.
pub fn truncate(input: &mut Vec<u8>, max_len: usize) -> bool {
    let len = split(input).0.len();
    input.drain(max_len.min(len)..len).len() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_trailer_holds_arguments() {
        let mut input = join(b"file", &lines_of(&["-x", "", "a b"]));
        assert_eq!(split(&input), (&b"file"[..], "-x\n\na b\n"));
        assert!(truncate(&mut input, 2) && !truncate(&mut input, 2));
        assert_eq!(input, join(b"fi", "-x\n\na b\n"));
        assert_eq!(join(b"file", ""), b"file");
        for damaged in ["-x\n0004", "-x\n+003", "-\x1b\n0003", "-x0002", "003"] {
            let input = [damaged.as_bytes(), MARK].concat();
            assert_eq!(split(&input), (&input[..], ""), "{damaged:?}");
        }
    }
}
