//! Keeps text from users and targets from acting on a terminal or a shell.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Returns whether `c` is a control character, or changes the direction of the text around it.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_controls(text: &str, kept: &[char]) -> String {
    let escape = |c: char| {
        if is_active(c) && !kept.contains(&c) { c.escape_default().to_string() } else { c.to_string() }
    };
    text.chars().map(escape).collect()
}

/// Returns `text` with its control characters escaped, except for line breaks and tabs.
pub fn printable(text: &str) -> String {
    escape_controls(text, &['\n', '\t'])
}

/// Returns `text` with all its control characters escaped.
pub fn one_line(text: &str) -> String {
    escape_controls(text, &[])
}

/// Quotes `path` as one word for a POSIX shell. The result holds no control character.
pub fn shell_word(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let bytes = [if bytes.starts_with(b"-") { &b"./"[..] } else { b"" }, bytes].concat();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+".contains(c);
    match str::from_utf8(&bytes) {
        Ok(text) if text.chars().all(is_plain) => text.into(),
        Ok(text) if !text.contains(is_active) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let escape = |&byte: &u8| {
                if is_plain(byte.into()) { char::from(byte).into() } else { format!("\\{byte:03o}") }
            };
            format!("$'{}'", bytes.iter().map(escape).collect::<String>())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\x1b[2J\u{9b}\r\nü\t"), "a\\u{1b}[2J\\u{9b}\\r\nü\t");
    }

    #[test]
    fn paths_are_quoted_only_where_needed() {
        assert_eq!(shell_word(Path::new("work/a-1.x")), "work/a-1.x");
        assert_eq!(shell_word(Path::new("it's $(x)")), r"'it'\''s $(x)'");
        assert_eq!(shell_word(Path::new("-rf")), "./-rf");
        assert_eq!(shell_word(Path::new("a\x1b'\n")), r"$'a\033\047\012'");
    }
}
