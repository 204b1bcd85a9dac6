//! Puts text from a target or a user into Markdown, so that it stays text.

use kraken_os::text::{one_line, printable};

/// A run of backticks that is longer than any in `text`, and has at least `min`.
fn fence(text: &str, min: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(min, usize::max))
}

/// Makes a code span of `text`, in which no character has a meaning.
pub(crate) fn code(text: &str) -> String {
    format!("{0} {1} {0}", fence(text, 1), one_line(text))
}

/// Makes a block of `text`, likewise.
pub(crate) fn block(text: &str) -> String {
    format!("{0}\n{1}\n{0}", fence(text, 3), printable(text).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_span_or_its_block() {
        assert_eq!(code("a<b>"), "` a<b> `");
        assert_eq!(code("``@x` [y]"), "``` ``@x` [y] ```");
        assert!(!code("a\n\n# b").contains('\n'));
        assert_eq!(block("a\n```\n# b\n"), "````\na\n```\n# b\n````");
    }
}
