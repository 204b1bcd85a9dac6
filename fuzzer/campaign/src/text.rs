//! Keeps text from users and targets from acting on a terminal or a shell.

use std::path::Path;

/// `text` with its control characters spelled out, except for line breaks and tabs.
pub fn printable(text: &str) -> String {
    let is_active = |c: char| c.is_control() && c != '\n' && c != '\t';
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `path` as one word for a POSIX shell.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into() };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+".contains(c);
    if text.chars().all(is_plain) { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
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
    }
}
