//! Reads dictionaries in libFuzzer's and AFL++'s forms.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use log::warn;

use super::seeds::read_within;

/// The largest dictionary, in MiB.
const MAX_FILE_MB: u64 = 64;

/// The most bad lines that are named.
const MAX_WARNINGS: usize = 5;

/// Reads the tokens of a dictionary file, or of a folder with one token in each file. Lines that cannot be read
/// get a warning, and the rest still load.
pub fn load(path: &Path) -> Result<Vec<Vec<u8>>> {
    let context = || format!("cannot read the dictionary {}", path.display());
    let metadata = fs::metadata(path).with_context(context)?;
    if metadata.is_dir() {
        return read_within(MAX_FILE_MB << 20, path).with_context(context);
    }
    let text = kraken_os::files::read_within(MAX_FILE_MB, path).with_context(context)?;
    let is_utf16 = text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff");
    ensure!(!is_utf16, "the dictionary {} is in UTF-16: save it as UTF-8", path.display());
    let Parsed { tokens, bad_lines } = parse(&text);
    for (line, problem) in bad_lines.iter().take(MAX_WARNINGS) {
        warn!("{}:{line}: {problem}; line skipped", path.display());
    }
    if bad_lines.len() > MAX_WARNINGS {
        warn!(
            "{}: {} lines were skipped in all, and {} tokens read",
            path.display(),
            bad_lines.len(),
            tokens.len()
        );
    }
    if tokens.is_empty() {
        warn!("the dictionary {} has no tokens", path.display());
    }
    Ok(tokens)
}

/// The contents of a dictionary file.
#[derive(Debug, Default)]
struct Parsed {
    tokens: Vec<Vec<u8>>,
    /// The number of each line that cannot be read, and what is wrong with it.
    bad_lines: Vec<(usize, &'static str)>,
}

fn parse(text: &[u8]) -> Parsed {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let line_break = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = (1..).zip(text.split(|&byte| byte == line_break).map(<[u8]>::trim_ascii));
    let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with(b"#"));
    let mut parsed = Parsed::default();
    for (number, line) in entries {
        match parse_entry(line) {
            Ok(token) => parsed.tokens.push(token),
            Err(problem) => parsed.bad_lines.push((number, problem)),
        }
    }
    parsed
}

/// Reads the token in one line. As in libFuzzer it runs from the first quote to the last, unless a comment follows
/// it.
fn parse_entry(line: &[u8]) -> Result<Vec<u8>, &'static str> {
    let open = line.iter().position(|&byte| byte == b'"').ok_or("a token must be in double quotes")?;
    let rest = &line[open + 1..];
    let precedes_comment = |&at: &usize| {
        // Only a quote counts the backslashes before it, so each is counted once.
        let backslashes = || rest[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        rest[at] == b'"' && backslashes() % 2 == 0 && rest[at + 1..].trim_ascii_start().starts_with(b"#")
    };
    let before_comment = || (0..rest.len()).find(precedes_comment).map(|close| &rest[..close]);
    let quoted =
        rest.strip_suffix(b"\"").or_else(before_comment).ok_or("the line must end in a closing quote")?;
    Some(unescape(quoted)?).filter(|token| !token.is_empty()).ok_or("the token is empty")
}

fn unescape(quoted: &[u8]) -> Result<Vec<u8>, &'static str> {
    let mut bytes = quoted.iter().copied();
    let mut token = Vec::new();
    while let Some(byte) = bytes.next() {
        token.push(match (byte == b'\\').then(|| bytes.next()) {
            None => byte,
            Some(Some(same @ (b'\\' | b'"'))) => same,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b't')) => b'\t',
            Some(Some(b'0')) => 0,
            Some(Some(b'x')) => {
                let mut digit = || char::from(bytes.next()?).to_digit(16);
                digit()
                    .zip(digit())
                    .map(|(high, low)| (high * 16 + low) as u8)
                    .ok_or(r"\x needs two hex digits")?
            }
            Some(_) => return Err(r#"unknown escape: use \\, \", \xNN, \n, \r, \t or \0"#),
        });
    }
    Ok(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_accepted_form_gives_its_bytes() {
        let forms: [(&[u8], &[u8]); 9] = [
            (br#""plain""#, b"plain"),
            (br#"  name@2 = "level"  "#, b"level"),
            (br#""a"b""#, b"a\"b"),
            (br#""\\\"\x41\xfF""#, b"\\\"A\xff"),
            (br#""\n\r\t\0""#, b"\n\r\t\0"),
            (br#""tok" # why"#, b"tok"),
            (br##""a\" #b" # why"##, b"a\" #b"),
            (b"\xef\xbb\xbf# note\r\n\r\n\"\xe9\"\r\n", b"\xe9"),
            (b"# note\r\"mac\"\r", b"mac"),
        ];
        for (text, token) in forms {
            let Parsed { tokens, bad_lines } = parse(text);
            assert_eq!((tokens, bad_lines), (vec![token.to_vec()], Vec::new()));
        }
    }

    #[test]
    fn a_line_of_millions_of_one_mark_is_read() {
        for mark in [b'\\', b'"', b' ', b'#'] {
            let line = [&b"\""[..], &vec![mark; 4 << 20], b"x"].concat();
            assert_eq!(parse(&line).bad_lines, [(1, "the line must end in a closing quote")]);
        }
    }

    #[test]
    fn a_bad_line_is_named_and_the_others_load() {
        let text = b"bare\n\"good\"\n\"open\n\"\\q\"\n\"\\x4\"\n\"\"\n\"\n\"too\"";
        let Parsed { tokens, bad_lines } = parse(text);
        let lines: Vec<usize> = bad_lines.iter().map(|&(line, _)| line).collect();
        assert_eq!(tokens, [&b"good"[..], b"too"]);
        assert_eq!(lines, [1, 3, 4, 5, 6, 7]);
    }
}
