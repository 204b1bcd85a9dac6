//! One input on disk. Its [arguments](libafl_kraken::arguments) are kept apart from its file, with one on each line.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::files::read_within;
use libafl_kraken::arguments::{MAX_LEN, are_valid, join, lines_of, split};

const EXTENSION: &str = "arguments";

/// The file for the arguments of the input at `path`. Those of inputs that are named by a hash, as in a corpus, are in a folder
/// beside theirs, so that this has nothing but inputs.
pub fn arguments_of(path: &Path) -> PathBuf {
    let is_hash = |name: &&str| name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let in_sibling = || {
        let name = path.file_name()?.to_str().filter(is_hash)?;
        let folder = path.with_file_name("");
        // A folder such as `.` has its name only in its real path.
        let folder =
            if folder.file_name().is_some() { folder } else { folder.join(".").canonicalize().ok()? };
        Some(folder.with_added_extension(EXTENSION).join(name))
    };
    in_sibling().unwrap_or_else(|| path.with_added_extension(EXTENSION))
}

/// Whether the file or folder at `path` holds the arguments of another, and so no input.
pub fn holds_arguments(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION) && path.with_extension("").exists()
}

/// Adds the arguments of the input at `path`, if it has any, to the `content` of its file.
pub fn with_arguments(content: Vec<u8>, path: &Path) -> io::Result<Vec<u8>> {
    let path = arguments_of(path);
    if !path.is_file() {
        return Ok(content);
    }
    with_arguments_in(&content, &read_within(1, &path)?, &path)
}

/// Adds the arguments in `text`, which is that of the file at `path`, to an input's `content`.
pub fn with_arguments_in(content: &[u8], text: &[u8], path: &Path) -> io::Result<Vec<u8>> {
    let text = encoding_rs::UTF_8.decode(text).0;
    let lines = lines_of(&Vec::from_iter(text.lines().map(str::trim_end).filter(|word| !word.is_empty())));
    if !lines.is_empty() && !are_valid(&lines) {
        let message =
            format!("{} must have only printable ASCII, and at most {MAX_LEN} bytes", path.display());
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    Ok(join(content, &lines))
}

/// Reads the input at `path`.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    with_arguments(fs::read(path)?, path)
}

fn write_arguments(writer: &AtomicWriter, path: &Path, lines: &str) -> Result<()> {
    let path = arguments_of(path);
    if lines.is_empty() {
        _ = fs::remove_file(path);
        return Ok(());
    }
    let folder = path.with_file_name("").join(".");
    // A folder may be searched by whoever may read its files.
    let created = DirBuilder::new()
        .recursive(true)
        .mode(writer.mode | (writer.mode & 0o444) >> 2)
        .create(folder.components().as_path());
    created.with_context(|| format!("cannot create {}", folder.display()))?;
    writer.write(&path, lines.as_bytes())
}

/// Writes `input` to `path`. Its arguments come first, so that a new file is never seen without them.
pub fn write(writer: &AtomicWriter, path: &Path, input: &[u8]) -> Result<()> {
    let (file, lines) = split(input);
    write_arguments(writer, path, lines)?;
    writer.write(path, file)
}

/// Like [`write()`], but it replaces nothing: see [`AtomicWriter::write_beside`].
pub fn write_beside(writer: &AtomicWriter, path: &Path, input: &[u8]) -> Result<PathBuf> {
    let is_taken = |path: &Path| arguments_of(path).symlink_metadata().is_ok();
    let path = AtomicWriter::free_name(path, is_taken, |path| {
        fs::symlink_metadata(path).is_ok_and(|found| found.len() == split(input).0.len() as u64)
            && read(path).is_ok_and(|there| there == input)
    });
    if !path.exists() {
        write(writer, &path, input)?;
    }
    Ok(path)
}

/// Removes the input at `path`.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).inspect(|()| _ = fs::remove_file(arguments_of(path)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inputs::corpus::name_of;
    use crate::inputs::seeds::read_all;

    #[test]
    fn a_folder_has_plain_files_and_gives_each_its_arguments_back() {
        let root = tempfile::tempdir().unwrap();
        let (corpus, named) = (root.path().join("corpus"), root.path().join("named"));
        fs::create_dir(&corpus).unwrap();
        let writer = AtomicWriter { folder: root.path().into(), mode: 0o600 };
        let (first, second) = (join(b"a", "-x\n"), join(b"a", "-y\n2\n"));
        write(&writer, &corpus.join(name_of(&first)), &first).unwrap();
        let names = [&first, &second, &second].map(|input| write_beside(&writer, &named, input).unwrap());
        assert_eq!(names.each_ref().map(|path| path.file_name().unwrap()), ["named", "named-2", "named-2"]);
        assert_eq!(fs::read(corpus.join(name_of(&first))).unwrap(), b"a");
        assert_eq!(fs::read_dir(&corpus).unwrap().count(), 1);
        assert_eq!(read_all(root.path()).unwrap(), [&first[..], &first, &second]);

        fs::write(arguments_of(&named), "\u{feff}-y \r\n2\r\n\r\n").unwrap();
        assert_eq!(read(&named).unwrap(), second);
        fs::write(arguments_of(&named), "-\x1b").unwrap();
        assert!(read(&named).unwrap_err().to_string().contains("only printable ASCII"));
        write(&writer, &named, b"b").unwrap();
        assert_eq!(read(&named).unwrap(), b"b");
    }
}
