//! Reads the inputs that a run starts from. They are never changed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use libafl_kraken::arguments::truncate;
use libafl_kraken::limits::MAX_INPUT_LEN;
use log::warn;
use walkdir::{DirEntry, WalkDir};

use super::stored::{holds_arguments, with_arguments};

/// The longest input, unless a seed is longer or the user says otherwise.
pub const DEFAULT_MAX_LEN: usize = 1 << 20;
/// libFuzzer's default for the longest input, on which a harness may rely.
pub const LIBFUZZER_MAX_LEN: usize = 4096;

/// The most inputs that a run starts from.
const MAX_FILES: usize = 4 << 20;
/// The most bytes in all the inputs that a run starts from.
pub const MAX_BYTES: u64 = 16 << 30;

/// Refuses a number of `files` that is over the limit, or of `bytes` that is over `max_bytes`.
fn check_size(files: usize, bytes: u64, max_bytes: u64) -> io::Result<()> {
    match (files > MAX_FILES, bytes > max_bytes) {
        (true, _) => Err(io::Error::other(format!("the limit is {MAX_FILES} files"))),
        (_, true) => Err(io::Error::other(format!("the limit is {} MiB in all", max_bytes >> 20))),
        _ => Ok(()),
    }
}

/// Refuses seeds that are over the limits together.
pub fn check_total(seeds: &[&[u8]]) -> io::Result<()> {
    check_size(seeds.len(), seeds.iter().map(|seed| seed.len() as u64).sum(), MAX_BYTES)
}

/// Reads the file `path`, or all files below it. It is an error if `path` itself cannot be read, but a file further
/// down only gets a warning.
pub fn read_all(path: &Path) -> io::Result<Vec<Vec<u8>>> {
    read_within(MAX_BYTES, path)
}

/// Like [`read_all`]. A folder with over `max_bytes` is refused before any of it is read.
pub(crate) fn read_within(max_bytes: u64, path: &Path) -> io::Result<Vec<Vec<u8>>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![read_file(path)?]);
    }
    fs::read_dir(path)?;
    let mut files = Vec::new();
    let mut bytes = 0;
    let mut instances = HashMap::new();
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| {
        !is_afl_bookkeeping(entry, &mut instances) && (entry.depth() == 0 || !holds_arguments(entry.path()))
    }) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.file_type().is_file() => {
                bytes += entry.metadata().map_or(0, |file| file.len().min(MAX_INPUT_LEN as u64));
                files.push(entry.into_path());
                check_size(files.len(), bytes, max_bytes)?;
            }
            Ok(entry) => warn!("skipped {}: it is not a regular file", entry.path().display()),
            Err(error) => warn!("skipped: {error}"),
        }
    }
    let read = |path: PathBuf| {
        let content = read_file(&path);
        // A running campaign replaces the files of its corpus by shorter ones.
        let is_gone = || path.symlink_metadata().is_err();
        content
            .inspect_err(|error| {
                if !is_gone() {
                    warn!("skipped {}: {error}", path.display())
                }
            })
            .ok()
    };
    Ok(files.into_iter().filter_map(read).collect())
}

/// Reads the input at `path` with its arguments, and cuts it as [`read_one`] does.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    with_arguments(read_one(File::open(path)?, path)?, path)
}

/// Reads one input, and cuts it with a warning if it is longer than any input may be.
pub fn read_one(source: impl Read, name: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    source.take(MAX_INPUT_LEN as u64 + 1).read_to_end(&mut content)?;
    if content.len() > MAX_INPUT_LEN {
        warn!("only the first {} MiB of {} are used", MAX_INPUT_LEN >> 20, name.display());
        content.truncate(MAX_INPUT_LEN);
    }
    Ok(content)
}

/// Chooses the limit on an input's length, cuts `seeds` to it, and returns it. The limit is `max_len` if that is
/// given, and otherwise the larger of `default` and the longest seed.
pub fn fit(seeds: &mut [Vec<u8>], max_len: Option<usize>, default: usize) -> usize {
    let max_len = max_len.unwrap_or_else(|| seeds.iter().map(Vec::len).fold(default, usize::max));
    let cut = seeds.iter_mut().map(|seed| truncate(seed, max_len)).filter(|&is_cut| is_cut).count();
    if cut > 0 {
        warn!("{cut} of the seeds are over the limit on length: only their first {max_len} bytes are used");
    }
    max_len
}

/// Puts `seeds` in the order to run them: the empty input, then the shortest first, so that each
/// feature goes to a small input.
pub fn arrange(seeds: &mut Vec<Vec<u8>>) {
    seeds.push(Vec::new());
    seeds.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    seeds.dedup();
}

/// Whether `entry` is one of the logs, statistics and plots that AFL++ keeps beside an instance's inputs.
/// `instances` remembers which folders are an instance's.
fn is_afl_bookkeeping(entry: &DirEntry, instances: &mut HashMap<PathBuf, bool>) -> bool {
    let mut in_instance = |levels: usize| {
        let folder = entry.path().ancestors().nth(levels).unwrap_or(Path::new("."));
        *instances.entry(folder.into()).or_insert_with(|| {
            folder.join("queue").is_dir()
                && ["fuzzer_stats", "fuzzer_setup"].iter().any(|name| folder.join(name).exists())
        })
    };
    let name = entry.file_name().to_string_lossy();
    let holds_inputs =
        ["queue", "crashes", "hangs"].iter().any(|kind| name.starts_with(kind)) && entry.file_type().is_dir();
    entry.depth() > 0
        && (in_instance(1) && !holds_inputs || in_instance(2) && matches!(&*name, ".state" | "README.txt"))
}
