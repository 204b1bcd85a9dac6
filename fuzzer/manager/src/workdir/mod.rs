//! The work folder. Its layout is in `docs/work-folder.md`.

mod bug;
mod finding;
mod finding_store;
mod format;
mod history;
pub mod metrics;
mod sent_log;
mod status;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
pub use bug::{Bug, Frame};
pub use finding::{Details, Finding, Reproduces};
pub(crate) use finding_store::{FindingStore, ReplayOutcome};
use format::Format;
pub(crate) use history::History;
pub use history::Sample;
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::printable;
use log::warn;
pub use sent_log::{Fingerprint, SentLog};
pub use status::{Contribution, Overhead, Status, SyncStatus};

/// A log of this many bytes becomes `log.old`.
const MAX_LOG_LEN: u64 = 4 << 20;
/// What a folder may hold before its first campaign. A run that was killed as it began leaves some of these, and
/// a user may bring a corpus.
const EARLY_NAMES: [&str; 3] = ["corpus", "lock", "lost+found"];

/// A work folder of a known format.
#[derive(Debug, Clone)]
pub struct WorkDir {
    root: PathBuf,
}

/// The right to write to a work folder. It ends with the process, however that ends.
#[derive(Debug)]
pub(crate) struct Lease {
    _lock: File,
}

impl WorkDir {
    /// Opens a folder that a campaign has written, for reading.
    pub fn open(root: &Path) -> Result<Self> {
        let folder = Self { root: root.into() };
        folder
            .format()?
            .map(|_| folder)
            .with_context(|| format!("{} is not a Kraken work folder", root.display()))
    }

    /// There is none if no campaign has written here. A newer one is an error.
    fn format(&self) -> Result<Option<Format>> {
        let name = self.root.display();
        let format = match fs::read(self.root.join("format")) {
            Ok(content) => Format::of(&content),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Format::Damaged
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read {name}")),
        };
        match format {
            Format::Newer(version) => bail!(
                "{name} is in format {version}, which this version of Kraken does not know; it was left as it is"
            ),
            Format::Damaged
                if !(self.corpus().is_dir()
                    && self.findings().is_dir()
                    && self.root.join("log").is_file()) =>
            {
                Ok(None)
            }
            format => Ok(Some(format)),
        }
    }

    /// Creates the folder or resumes it, and keeps other campaigns out.
    pub(crate) fn acquire(root: &Path) -> Result<(Self, Lease)> {
        let (folder, name) = (Self { root: root.into() }, root.display());
        let context = || format!("cannot use {name} as the work folder");
        create_private(root).with_context(context)?;
        let format = folder.format()?;
        if format.is_none() {
            let is_ours = |entry: fs::DirEntry| EARLY_NAMES.iter().any(|name| entry.file_name() == *name);
            let is_free = fs::read_dir(root).with_context(context)?.flatten().all(is_ours);
            ensure!(
                is_free,
                "{name} holds other files and is not a Kraken work folder: give -o a new or empty one"
            );
            // It may be a mount point that belongs to another. What is made in it is private in any case.
            _ = fs::set_permissions(root, Permissions::from_mode(0o700));
        }
        let lease = lease(&root.join("lock")).with_context(context)?;
        if format != Some(Format::Current) {
            AtomicWriter { folder: root.into(), ..folder.drafts() }
                .write(&root.join("format"), format::TEXT.as_bytes())?;
        }
        if format == Some(Format::Damaged) {
            warn!("{name}/format was missing or damaged, and has been written again");
        }
        _ = fs::remove_dir_all(folder.scratch());
        for part in [folder.corpus(), folder.findings(), folder.suspects(), folder.scratch()] {
            create_private(&part).with_context(context)?;
        }
        Ok((folder, lease))
    }

    /// The folder of plain inputs.
    pub fn corpus(&self) -> PathBuf {
        self.root.join("corpus")
    }

    /// The folder that holds one folder for each finding.
    pub fn findings(&self) -> PathBuf {
        self.root.join("findings")
    }

    pub(crate) fn suspects(&self) -> PathBuf {
        self.root.join("suspects")
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.root.join("tmp")
    }

    fn is_leased(&self) -> bool {
        File::open(self.root.join("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn drafts(&self) -> AtomicWriter {
        AtomicWriter { folder: self.scratch(), mode: 0o600 }
    }

    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.drafts().write(path, content)
    }

    /// Adds a whole line to the log, or none.
    pub(crate) fn log(&self, line: &str) -> io::Result<()> {
        let path = self.root.join("log");
        if fs::metadata(&path).is_ok_and(|log| log.len() >= MAX_LOG_LEN) {
            fs::rename(&path, path.with_extension("old"))?;
        }
        append(&path, &format!("{} {}\n", timestamp(None), printable(line)))
    }
}

/// Adds all of `text` to a file, or none of it.
fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let len = file.metadata()?.len();
    file.write_all(text.as_bytes()).inspect_err(|_| _ = file.set_len(len))
}

/// `time`, or else the present, in RFC 3339.
fn timestamp(time: Option<SystemTime>) -> String {
    let now = SystemTime::now();
    humantime::format_rfc3339_seconds(time.unwrap_or(now).clamp(SystemTime::UNIX_EPOCH, now)).to_string()
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn lease(path: &Path) -> Result<Lease> {
    /// `kraken status` holds the lock for an instant.
    const TRIES: usize = 10;
    let mut lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    for _ in 0..TRIES {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            locked => {
                locked?;
                lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()))?;
                return Ok(Lease { _lock: lock });
            }
        }
    }
    bail!("the campaign of process {} is running in it", fs::read_to_string(path)?.trim())
}
