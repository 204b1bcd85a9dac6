//! Reads the text of a frame's line, which tells a line that has moved from another line in the same function.

use std::collections::HashMap;
use std::path::Path;

use kraken_os::files::read_within;
use kraken_targets::languages::Language;
use kraken_targets::target_file::sections;
use kraken_workdir::Frame;
use md5::{Digest, Md5};

/// So many lines before and after a frame's are kept with it.
const REACH: usize = 30;
const MAX_SOURCE_MB: u64 = 16;
/// A target's output can name any number of files, so the cache is emptied at this size.
const MAX_FILES: usize = 256;

/// A hash of each line of the source files that have been read, if they are the ones that were built.
#[derive(Debug, Default)]
pub(super) struct Sources(HashMap<String, Option<Vec<u32>>>);

/// The hash of a `line`, without its white space.
pub(crate) fn hash_of_line(line: &[u8]) -> u32 {
    let digest = Md5::digest(Vec::from_iter(line.iter().copied().filter(|byte| !byte.is_ascii_whitespace())));
    u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
}

/// Hashes each line of `source`. Line numbers mean nothing in a file that renumbers its lines.
fn hashes_of(source: &[u8]) -> Option<Vec<u32>> {
    source
        .split(|&byte| byte == b'\n')
        .map(|line| (!line.starts_with(b"#line")).then(|| hash_of_line(line)))
        .collect()
}

/// Whether a build's line `tables` say that it was compiled from `source`.
pub fn has_checksum_of(tables: &[u8], source: &[u8]) -> bool {
    memchr::memmem::find(tables, &Md5::digest(source)).is_some()
}

/// Reads the source at `path`, if the module at `built` was made from it as it is now. A script is read at each start.
fn read(path: &Path, built: Option<&Path>, language: Language) -> Option<Vec<u32>> {
    let source = (path.is_absolute() && path.is_file()).then(|| read_within(MAX_SOURCE_MB, path))?.ok()?;
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let is_built = built.is_none_or(|built| {
        if language.has_source_checksums {
            sections(built, ".debug_line").is_ok_and(|tables| has_checksum_of(&tables, &source))
        } else {
            modified(path) <= modified(built)
        }
    });
    is_built.then(|| hashes_of(&source))?
}

impl Sources {
    /// The hash of the line of `frame`, and those of the lines around it.
    pub(super) fn lines_around(
        &mut self,
        frame: &Frame,
        built: Option<&Path>,
        language: Language,
    ) -> Option<(u32, Vec<u32>)> {
        if self.0.len() >= MAX_FILES {
            self.0.clear();
        }
        let lines = self
            .0
            .entry(frame.file.clone())
            .or_insert_with(|| read(frame.file.as_ref(), built, language))
            .as_ref()?;
        let index = (frame.line as usize).checked_sub(1)?;
        Some((*lines.get(index)?, lines[index.saturating_sub(REACH)..lines.len().min(index + REACH)].into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_its_hash_when_it_is_indented_or_saved_on_windows() {
        let hashes = hashes_of(b"a = b;\n\ta=b;\r\na = c;").unwrap();
        assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2]);
        assert_eq!(hashes_of(b"a;\n#line 7\nb;"), None);
    }
}
