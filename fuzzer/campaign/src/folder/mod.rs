//! The work folder. Its layout is in `docs/work-folder.md`.

mod findings;
mod status;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use findings::{Findings, Recorded};
pub use status::{Overhead, Status};

use crate::corpus::Drafts;
use crate::text::printable;

const FORMAT: &str = "kraken work folder 1\n";

/// A work folder of a known format.
#[derive(Debug, Clone)]
pub struct Folder {
    root: PathBuf,
}

/// The right to write to a work folder. It ends with the process, however that ends.
#[derive(Debug)]
pub(crate) struct Lease {
    _lock: File,
}

impl Folder {
    /// Opens a folder that a campaign has written, for reading.
    pub fn open(root: &Path) -> Result<Self> {
        let name = root.display();
        match fs::read(root.join("format")) {
            Ok(format) if format == FORMAT.as_bytes() => Ok(Self { root: root.into() }),
            Ok(_) => {
                bail!("{name} is in a format that this version of Kraken does not know; it was left as it is")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("{name} is not a Kraken work folder"),
            Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
        }
    }

    /// Creates the folder or resumes it, and keeps other campaigns out.
    pub(crate) fn acquire(root: &Path) -> Result<(Self, Lease)> {
        let name = root.display();
        let context = || format!("cannot use {name} as the work folder");
        DirBuilder::new().recursive(true).mode(0o700).create(root).with_context(context)?;
        let is_new = !root.join("format").exists();
        if is_new {
            // A run that was killed as it began leaves some of these, and a user may bring a corpus.
            let is_ours = |entry: fs::DirEntry| {
                ["corpus", "lock", "lost+found"].iter().any(|name| entry.file_name() == *name)
            };
            let is_free = fs::read_dir(root).with_context(context)?.flatten().all(is_ours);
            ensure!(
                is_free,
                "{name} holds other files and is not a Kraken work folder: give -o a new or empty one"
            );
        } else {
            Self::open(root)?;
        }
        let lease = lease(&root.join("lock")).with_context(context)?;
        if is_new {
            fs::write(root.join("format"), FORMAT).with_context(context)?;
        }
        let folder = Self { root: root.into() };
        _ = fs::remove_dir_all(folder.scratch());
        for part in [folder.corpus(), folder.findings(), folder.scratch()] {
            fs::create_dir_all(part).with_context(context)?;
        }
        Ok((folder, lease))
    }

    pub(crate) fn corpus(&self) -> PathBuf {
        self.root.join("corpus")
    }

    /// The folder that holds one folder for each finding.
    pub fn findings(&self) -> PathBuf {
        self.root.join("findings")
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.root.join("tmp")
    }

    fn is_leased(&self) -> bool {
        File::open(self.root.join("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn drafts(&self) -> Drafts {
        Drafts { folder: self.scratch(), mode: 0o600 }
    }

    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.drafts().write(path, content)
    }

    pub(crate) fn log(&self, line: &str) -> Result<()> {
        let path = self.root.join("log");
        let line = format!("{} {}\n", humantime::format_rfc3339_seconds(SystemTime::now()), printable(line));
        let log = File::options().append(true).create(true).open(&path);
        log.and_then(|mut log| log.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn lease(path: &Path) -> Result<Lease> {
    /// `kraken status` holds the lock for an instant.
    const TRIES: usize = 10;
    let mut lock = File::options().write(true).create(true).truncate(false).open(path)?;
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
