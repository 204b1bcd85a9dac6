//! Reads the lines of source files, for what the compiler's records do not say.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

const MAX_LINE_CHARS: usize = 160;
/// A label is looked for in so many lines before the code that it leads to.
const MAX_LABEL_DISTANCE: u32 = 12;

/// The text of the file at `path`. There is none if that is no regular file.
pub fn read_source(path: &str) -> Option<String> {
    let bytes =
        std::fs::metadata(path).ok().filter(|file| file.is_file()).and_then(|_| std::fs::read(path).ok())?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// The files that have been read.
#[derive(Debug, Default)]
pub(super) struct SourceText(HashMap<String, Vec<String>>);

impl SourceText {
    /// The beginning of the line that has this `number` in `file`.
    pub(super) fn line(&mut self, file: &str, number: u32) -> Option<String> {
        let read = || read_source(file).unwrap_or_default().lines().map(String::from).collect();
        let lines = self.0.entry(file.into()).or_insert_with(read);
        Some(lines.get(number.checked_sub(1)? as usize)?.trim().chars().take(MAX_LINE_CHARS).collect())
    }

    /// The name in the nearest `case` label at or before the line `code` of `file`, and after the line `switch`. The source
    /// has the names of macros too, and builds for fuzzing record none of enumerators.
    pub(super) fn case_label(&mut self, file: &str, switch: u32, code: u32) -> Option<String> {
        static LABEL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\bcase\s+((?:':'|::|[^:])*[^:\s])\s*:($|[^:])|\bdefault\s*:")
                .expect("the pattern is valid")
        });
        let first = (switch + 1).max(code.saturating_sub(MAX_LABEL_DISTANCE));
        let line = (first..=code)
            .rev()
            .filter_map(|number| self.line(file, number))
            .find(|line| LABEL.is_match(line))?;
        let labels =
            Vec::from_iter(LABEL.captures_iter(&line).map(|found| found.get(1).map(|name| name.as_str())));
        let is_name = |name: &&str| !name.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        if let [Some(name)] = labels[..] { Some(name).filter(is_name).map(String::from) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_is_named_only_by_a_lone_label_that_is_no_number() {
        let source = "case OUTER:\nswitch (x) {\n  a();\n  case Kind::Text: {\n    b();\n  case 7: c();\n  default:\n    d();\n  case A: case B: e();";
        let mut text = SourceText([("f".into(), source.lines().map(String::from).collect())].into());
        let labels = [3, 5, 6, 8, 9].map(|code| text.case_label("f", 2, code).unwrap_or_default());
        assert_eq!(labels, ["", "Kind::Text", "", "", ""]);
    }
}
