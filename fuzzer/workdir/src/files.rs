//! Small helpers for writing the files of a work folder, which only their owner may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

/// Adds all of `text` to a file, or none of it.
pub(super) fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let len = file.metadata()?.len();
    file.write_all(text.as_bytes()).inspect_err(|_| _ = file.set_len(len))
}

/// Formats `time`, or else the present, in RFC 3339. A time in the future counts as the present.
pub(super) fn timestamp(time: Option<SystemTime>) -> String {
    let now = SystemTime::now();
    humantime::format_rfc3339_seconds(time.unwrap_or(now).clamp(SystemTime::UNIX_EPOCH, now)).to_string()
}

/// Creates `folder` and its parents, for their owner alone.
pub(super) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
