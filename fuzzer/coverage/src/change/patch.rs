//! Reads which lines a patch in the unified format leaves changed.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail};

use super::{ChangedFile, is_remark, is_source};

/// Reads the path of a `+++` line. git puts one that has unusual characters in quotes, with the escapes of C.
fn path_in(text: &str) -> String {
    let Some(quoted) = text.strip_prefix('"') else {
        return text.split('\t').next().unwrap_or_default().trim_end().into();
    };
    let mut path = Vec::new();
    let mut rest = quoted.as_bytes();
    while let Some((byte, len)) = match *rest {
        [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
            Some(((a & 3) << 6 | (b & 7) << 3 | c & 7, 4))
        }
        [b'\\', b't', ..] => Some((b'\t', 2)),
        [b'\\', b'n', ..] => Some((b'\n', 2)),
        [b'\\', other, ..] => Some((other, 2)),
        [b'"', ..] | [] => None,
        [other, ..] => Some((other, 1)),
    } {
        path.push(byte);
        rest = &rest[len..];
    }
    String::from_utf8_lossy(&path).into()
}

/// One hunk that is being read.
struct Hunk {
    /// The number of its next line after the change.
    next: u32,
    /// How many of its lines before and after the change are yet to come.
    old_left: u32,
    new_left: u32,
}

impl Hunk {
    /// Reads what follows `@@ ` in its first line.
    fn of(header: &str) -> Option<Self> {
        let range = |text: &str| {
            let (first, count) = text.split_once(',').unwrap_or((text, "1"));
            first.parse::<u32>().ok().zip(count.parse::<u32>().ok())
        };
        let mut words = header.split(' ');
        let (_, old_left) = range(words.next()?.strip_prefix('-')?)?;
        let (first, new_left) = range(words.next()?.strip_prefix('+')?)?;
        // An empty range has the number of the line before it.
        Some(Self { next: first.checked_add(u32::from(new_left == 0))?, old_left, new_left })
    }

    /// Reads its lines into `file`.
    fn read<'a>(mut self, lines: &mut impl Iterator<Item = &'a str>, file: &mut ChangedFile) -> Option<()> {
        const LOOKAHEAD: usize = 100;
        // The lines that have just been removed and not added again, and the number of the line that has taken their place.
        let (mut removed, mut place) = (VecDeque::<&str>::new(), self.next);
        let has_code = |line: &&str| !is_remark(line);
        while self.old_left > 0 || self.new_left > 0 {
            let mut text = lines.next()?.trim_end_matches('\r').chars();
            // An editor may have removed the space of an empty line that has not changed.
            let mark = text.next().unwrap_or(' ');
            match mark {
                // A line that is removed and added again has changed only in its ending.
                '+' => match removed.iter().take(LOOKAHEAD).position(|&old| old == text.as_str()) {
                    Some(index) => {
                        file.deletions.extend(
                            removed.drain(..=index).take(index).any(|line| has_code(&line)).then_some(place),
                        );
                        place = self.next.checked_add(1)?;
                    }
                    None => _ = file.lines.insert(self.next),
                },
                '-' => {
                    place = if removed.is_empty() { self.next } else { place };
                    removed.push_back(text.as_str());
                }
                ' ' => file.deletions.extend(removed.drain(..).any(|line| has_code(&line)).then_some(place)),
                '\\' => continue,
                _ => return None,
            }
            self.old_left = self.old_left.checked_sub(u32::from(mark != '+'))?;
            self.new_left = self.new_left.checked_sub(u32::from(mark != '-'))?;
            self.next = self.next.checked_add(u32::from(mark != '-'))?;
        }
        file.deletions.extend(removed.iter().any(has_code).then_some(place));
        Some(())
    }
}

/// A sentence on each source and submodule that the patch `text` changes without giving its lines.
pub(super) fn unseen(text: &str) -> Vec<String> {
    let mut path = "";
    let sentence = |line| {
        let line = str::trim_end(line);
        path = line.strip_prefix("+++ ").unwrap_or(path);
        let binary = line
            .strip_prefix("Binary files ")
            .and_then(|rest| rest.strip_suffix(" differ")?.rsplit(" and ").next());
        let hidden = binary
            .filter(|path| is_source(path))
            .or(line.starts_with("+Subproject commit ").then_some(path))?;
        Some(format!(
            "the patch changes {}, but has none of its lines",
            hidden.strip_prefix("b/").unwrap_or(hidden)
        ))
    };
    text.lines().filter_map(sentence).collect()
}

/// Returns what has changed in each file of the patch `text`, by the file's path in it. A deleted file is left out.
pub fn parse(text: &str) -> Result<BTreeMap<String, ChangedFile>> {
    let mut files = BTreeMap::<String, ChangedFile>::new();
    let mut path = None;
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(rest) = line.strip_prefix("+++ ") {
            let named = path.insert(path_in(rest));
            if named != "/dev/null" && files.contains_key(named) {
                bail!(
                    "it changes {named} twice, as a series of commits does: give the difference between its ends"
                );
            }
        } else if let Some((header, path)) = line.strip_prefix("@@ ").zip(path.as_ref()) {
            let read = Hunk::of(header)
                .and_then(|hunk| hunk.read(&mut lines, files.entry(path.clone()).or_default()));
            read.with_context(|| {
                format!("a hunk of {path} is damaged or cut short: {}", &line[..line.floor_char_boundary(60)])
            })?;
        } else if line.starts_with("@@@ ") {
            bail!("it is the combined difference of a merge: give the difference to one parent");
        }
    }
    files.remove("/dev/null");
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_lines_and_deletions_are_found_however_the_patch_was_saved() {
        for (text, expected) in [
            ("--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@ g()\n a\n-b\n+c\n\n", "b/f {2} {2}"),
            ("+++ b/my file.c\t2020\r\n@@ -4,2 +3,0 @@\r\n-a\r\n-b\r\n", "b/my file.c {} {4}"),
            ("+++ \"b/\\303\\251 \\\".c\"\n@@ -0,0 +1,2 @@\n+++ a\n+@@ -1 +1 @@\n", "b/é \".c {1, 2} {}"),
            ("+++ f\n@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+b\n-- \n2.39\n", "f {1} {1}"),
            ("+++ f  \n@@ -1,3 +1,3 @@\n-a\n-b\n-c\n+a\r\n+B\r\n+c\r\n", "f {2} {2}"),
            ("+++ f\n@@ -1,3 +1 @@\n-// a\n-\n b\n", "f {} {}"),
            ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\ndiff --git a/g b/h\nrename to h\n", ""),
            ("+++ f\n@@ -1,2 +1,2 @@\n a\n", "a hunk of f is damaged or cut short"),
            ("+++ f\n@@ -1 +1 @@\n-a\n+b\n+++ f\n", "it changes f twice"),
        ] {
            let show =
                |(path, file): (String, ChangedFile)| format!("{path} {:?} {:?}", file.lines, file.deletions);
            match parse(text) {
                Ok(files) => assert_eq!(files.into_iter().map(show).collect::<String>(), expected),
                Err(error) => {
                    assert!(!expected.is_empty() && error.to_string().starts_with(expected), "{error}")
                }
            }
        }
    }

    #[test]
    fn a_source_or_a_submodule_without_lines_is_named() {
        let text = "Binary files a/x.png and b/x.png differ\nBinary files a/p.c and b/p.c differ\r\n+++ b/lib\n@@ -1 +1 @@\n+Subproject commit 12\n";
        assert_eq!(
            unseen(text),
            ["p.c", "lib"].map(|path| format!("the patch changes {path}, but has none of its lines"))
        );
    }
}
