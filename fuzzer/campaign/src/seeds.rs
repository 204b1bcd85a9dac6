//! Reads the inputs that a run starts from. They are never changed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use walkdir::WalkDir;

use crate::settings::MAX_INPUT_LEN;

/// The longest input, unless a seed is longer or the user says otherwise.
const DEFAULT_MAX_LEN: usize = 1 << 20;

/// The contents of `path`, or of all files below it. It is an error if `path` itself cannot be read;
/// trouble further down goes to `warn`.
pub fn read_all(path: &Path, warn: &mut dyn FnMut(String)) -> io::Result<Vec<Vec<u8>>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![read_one(File::open(path)?, path, warn)?]);
    }
    fs::read_dir(path)?;
    let mut contents = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.file_type().is_file() => {
                match File::open(entry.path()).and_then(|file| read_one(file, entry.path(), warn)) {
                    Ok(content) => contents.push(content),
                    Err(error) => warn(format!("skipped {}: {error}", entry.path().display())),
                }
            }
            Ok(entry) => warn(format!("skipped {}: it is not a regular file", entry.path().display())),
            Err(error) => warn(format!("skipped: {error}")),
        }
    }
    Ok(contents)
}

/// Reads one input, and cuts it with a warning if it is longer than any input may be.
pub fn read_one(source: impl Read, name: &Path, warn: &mut dyn FnMut(String)) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    source.take(MAX_INPUT_LEN as u64 + 1).read_to_end(&mut content)?;
    if content.len() > MAX_INPUT_LEN {
        warn(format!("only the first {} MiB of {} are used", MAX_INPUT_LEN >> 20, name.display()));
        content.truncate(MAX_INPUT_LEN);
    }
    Ok(content)
}

/// Puts `seeds` in the order to run them: the empty input, then the shortest first, so that each
/// feature goes to a small input. Returns the length limit, to which it has cut them.
pub(crate) fn arrange(
    seeds: &mut Vec<Vec<u8>>,
    max_len: Option<usize>,
    warn: &mut dyn FnMut(String),
) -> usize {
    let max_len = max_len.unwrap_or_else(|| seeds.iter().map(Vec::len).fold(DEFAULT_MAX_LEN, usize::max));
    let cut = seeds.iter_mut().filter(|seed| seed.len() > max_len).map(|seed| seed.truncate(max_len)).count();
    if cut > 0 {
        warn(format!(
            "{cut} of the seeds are longer than --max-len: only their first {max_len} bytes are used"
        ));
    }
    seeds.push(Vec::new());
    seeds.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    seeds.dedup();
    max_len
}
