//! Keeps text from users and targets from acting on a terminal, a shell or a CI service.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

/// Returns whether `c` is a control character, or changes the direction of the text around it.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_controls(text: &str, kept: &[char]) -> String {
    let escape = |c: char| {
        if is_active(c) && !kept.contains(&c) { c.escape_default().to_string() } else { c.to_string() }
    };
    let text: String = text.chars().map(escape).collect();
    if *IS_IN_GITHUB_ACTIONS { without_workflow_commands(&text) } else { text }
}

static IS_IN_GITHUB_ACTIONS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("GITHUB_ACTIONS").is_some());

/// Escapes what GitHub Actions would obey: `::` after the white space at the start of a line, and `##[` anywhere.
fn without_workflow_commands(text: &str) -> String {
    let escape = |line: &str| {
        if line.trim_start().starts_with("::") { line.replacen("::", r"\:\:", 1) } else { line.into() }
    };
    text.split_inclusive('\n').map(escape).collect::<String>().replace("##[", r"##\[")
}

/// Returns `text` with its control characters escaped, except for line breaks and tabs.
pub fn printable(text: &str) -> String {
    escape_controls(text, &['\n', '\t'])
}

/// Returns `text` with all its control characters escaped.
pub fn one_line(text: &str) -> String {
    escape_controls(text, &[])
}

/// The first line of a `message`, with the next one if it only announces that.
pub fn gist(message: &str) -> String {
    let mut lines = message.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    lines
        .next()
        .filter(|_| first.ends_with(':'))
        .map_or(first.into(), |next| format!("{first} {}", next.trim()))
}

/// Quotes `path` as one word for a POSIX shell, which no program takes for an option.
pub fn shell_word(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    quoted(&[if bytes.starts_with(b"-") { &b"./"[..] } else { b"" }, bytes].concat())
}

/// The word for which a POSIX shell passes exactly these `bytes`. It holds no control character.
fn quoted(bytes: &[u8]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+".contains(c);
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Ok(text) if !text.contains(is_active) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let escape = |&byte: &u8| {
                if is_plain(byte.into()) { char::from(byte).into() } else { format!("\\{byte:03o}") }
            };
            format!("$'{}'", bytes.iter().map(escape).collect::<String>())
        }
    }
}

/// Writes `words` as a shell would need them.
pub fn command_line(words: &[impl AsRef<str>]) -> String {
    Vec::from_iter(words.iter().map(|word| quoted(word.as_ref().as_bytes()))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\x1b[2J\u{9b}\r\nü\t"), "a\\u{1b}[2J\\u{9b}\\r\nü\t");
    }

    #[test]
    fn workflow_commands_become_text() {
        for (text, expected) in [
            ("::error::x\n \t::stop-commands::y\n", "\\:\\:error::x\n \t\\:\\:stop-commands::y\n"),
            ("in std::sort ###[error]x", "in std::sort ###\\[error]x"),
        ] {
            assert_eq!(without_workflow_commands(text), expected);
        }
    }

    #[test]
    fn paths_are_quoted_only_where_needed() {
        assert_eq!(shell_word(Path::new("work/a-1.x")), "work/a-1.x");
        assert_eq!(shell_word(Path::new("it's $(x)")), r"'it'\''s $(x)'");
        assert_eq!(shell_word(Path::new("-rf")), "./-rf");
        assert_eq!(command_line(&["-v", "", "--to=$x"]), "-v '' '--to=$x'");
        assert_eq!(shell_word(Path::new("a\x1b'\n")), r"$'a\033\047\012'");
    }
}

#[test]
fn a_gist_does_not_end_in_an_announcement() {
    for (message, expected) in [("", ""), ("a\nb", "a"), ("It printed:\n\n b\nc", "It printed: b")] {
        assert_eq!(gist(message), expected);
    }
}
