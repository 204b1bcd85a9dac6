//! Opens, creates and locks a work folder, and names its parts.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::{printable, shell_word};
use kraken_targets::conditions::{self, Conditions};
use kraken_targets::inputs::stored;
use kraken_targets::target_file::has_text;
use kraken_targets::usage_error::UsageError;
use log::{debug, warn};

use crate::files::{append, create_private, timestamp};
use crate::format::{self, Format};

/// A log that reaches this many bytes is renamed to `log.old`.
const MAX_LOG_LEN: u64 = 4 << 20;
/// The file that a coordinator locks. Each of its managers locks `lock` in its own folder.
pub(super) const PROJECT_LOCK: &str = "project.lock";

/// A work folder of a known format.
#[derive(Debug, Clone)]
pub struct WorkDir {
    pub(super) root: PathBuf,
}

/// The right to write to a work folder. It ends with the process, however that ends.
#[derive(Debug)]
pub struct FolderLock {
    _file: File,
}

impl WorkDir {
    /// Opens a folder that a campaign has written, for reading.
    pub fn open(root: &Path) -> Result<Self> {
        let folder = Self { root: root.into() };
        ensure!(folder.format()?.is_some(), "{} is not a Kraken work folder", root.display());
        ensure!(!folder.is_project(), "{} is the work folder of a project", root.display());
        debug!("opened the work folder {} for reading", root.display());
        Ok(folder)
    }

    /// Reads the folder's format. It gives `None` if no campaign has written here, and an error for a newer format.
    pub(super) fn format(&self) -> Result<Option<Format>> {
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
            Format::Damaged if !self.looks_like_work_folder() => Ok(None),
            format => Ok(Some(format)),
        }
    }

    /// Whether the folder is a project's, even if its `format` file is damaged.
    pub(super) fn is_project(&self) -> bool {
        match self.format() {
            Ok(Some(Format::Damaged)) => !self.corpus().is_dir(),
            format => matches!(format, Ok(Some(Format::Project))),
        }
    }

    /// Whether the folder has the parts that every campaign leaves, and a file that only Kraken can have written. That
    /// outweighs a damaged `format` file.
    fn looks_like_work_folder(&self) -> bool {
        /// Each of these files has its text near its start.
        const MARKS: [(&str, &str); 4] = [
            ("format", "kraken work folder"),
            ("format", "kraken project folder"),
            ("status.json", "\"contribution_ratio\":"),
            ("log", " regions, --seed "),
        ];
        let has_mark = |(name, text): &(&str, &str)| {
            let mut start = Vec::new();
            let file = Some(self.root.join(name))
                .filter(|path| path.is_file())
                .and_then(|path| File::open(path).ok());
            file.is_some_and(|file| {
                file.take(1 << 16).read_to_end(&mut start).is_ok() && has_text(&start, text)
            })
        };
        let has_inputs = self.corpus().is_dir() || self.targets().is_dir();
        has_inputs && self.findings().is_dir() && MARKS.iter().any(has_mark)
    }

    /// Creates the folder of one target or resumes it, and keeps other campaigns out.
    pub fn acquire(root: &Path) -> Result<(Self, FolderLock)> {
        let folder = Self { root: root.into() };
        let parts = [folder.corpus(), folder.findings(), folder.suspects(), folder.inbox()];
        folder.acquire_as(Format::Current, "lock", &parts).map(|lock| (folder, lock))
    }

    /// Locks the file `lock_name`, and makes sure that the folder has the `wanted` format and these `parts`.
    pub(super) fn acquire_as(
        &self,
        wanted: Format,
        lock_name: &str,
        parts: &[PathBuf],
    ) -> Result<FolderLock> {
        let root = &self.root;
        let name = root.display();
        let context = || format!("cannot use {name} as the work folder");
        create_private(root).with_context(context)?;
        let format = self.format()?;
        if format.is_none() {
            let is_free =
                fs::read_dir(root).with_context(context)?.flatten().all(|entry| may_precede_campaign(&entry));
            ensure!(
                is_free,
                "{name} holds other files and is not a Kraken work folder: give -o a new or empty one"
            );
            // This may fail on a mount point that belongs to another user. The files in it are private in any case.
            _ = fs::set_permissions(root, Permissions::from_mode(0o700));
        } else if self.is_project() != (wanted == Format::Project) {
            let owner = if self.is_project() { "a project" } else { "a single target" };
            bail!(UsageError(anyhow!(
                "{name} is the work folder of {owner}: give -o a new one, and `-i {}` to start from its corpus",
                shell_word(root)
            )));
        }
        let lock = take_lock(&root.join(lock_name)).with_context(context)?;
        if format != Some(wanted) {
            let text = if wanted == Format::Project { format::PROJECT_TEXT } else { format::TEXT };
            AtomicWriter { folder: root.into(), ..self.atomic_writer() }
                .write(&root.join("format"), text.as_bytes())?;
        }
        if format == Some(Format::Damaged) {
            warn!("{name}/format was missing or damaged, and has been written again");
        }
        _ = fs::remove_dir_all(self.scratch());
        for part in parts.iter().chain([&self.scratch()]) {
            create_private(part).with_context(context)?;
        }
        debug!("{} the work folder {name}", if format.is_some() { "resuming" } else { "created" });
        Ok(lock)
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Records the conditions of the present run.
    pub fn write_conditions(&self, conditions: &Conditions) -> Result<()> {
        self.write(&self.root.join(conditions::FILE), &conditions.to_json())
    }

    /// Saves an example of the inputs that are cut short.
    pub fn write_slow_input(&self, input: &[u8]) -> Result<()> {
        self.write_input(&self.slow_input(), input)
    }

    pub(super) fn slow_input(&self) -> PathBuf {
        self.root.join("slow-input")
    }

    /// The folder of plain inputs.
    pub fn corpus(&self) -> PathBuf {
        self.root.join("corpus")
    }

    /// That folder, and those of the inputs that only the target's other builds have found.
    pub fn corpora(&self) -> Vec<PathBuf> {
        let others = subfolders(&self.builds()).into_values().map(|build| build.corpus());
        [self.corpus()].into_iter().chain(others.filter(|corpus| corpus.is_dir())).collect()
    }

    /// The folder that holds a work folder for each build but the main one.
    pub(super) fn builds(&self) -> PathBuf {
        self.root.join("builds")
    }

    /// The folder that holds a work folder for each target of a project.
    pub(super) fn targets(&self) -> PathBuf {
        self.root.join("targets")
    }

    /// The folder that holds one folder for each finding.
    pub fn findings(&self) -> PathBuf {
        self.root.join("findings")
    }

    /// The folder that holds one folder for each suspect.
    pub fn suspects(&self) -> PathBuf {
        self.root.join("suspects")
    }

    /// The folder for temporary files, which each run empties when it starts.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// Whether a campaign is running in the folder.
    pub(super) fn is_locked(&self) -> bool {
        is_held(&self.root.join("lock"))
    }

    /// Whether a coordinator is running in the folder.
    pub(crate) fn has_coordinator(&self) -> bool {
        is_held(&self.root.join(PROJECT_LOCK))
    }

    /// A writer whose files appear in this folder whole or not at all.
    pub fn atomic_writer(&self) -> AtomicWriter {
        AtomicWriter { folder: self.scratch(), mode: 0o600 }
    }

    /// Like [`Self::write`], for an input, whose arguments are kept apart.
    pub(super) fn write_input(&self, path: &Path, input: &[u8]) -> Result<()> {
        stored::write(&self.atomic_writer(), path, input)
    }

    /// Creates or replaces a file of this folder atomically.
    pub(super) fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.atomic_writer().write(path, content)
    }

    /// Adds a whole line to the log, or none.
    pub fn log(&self, line: &str) -> io::Result<()> {
        let path = self.root.join("log");
        if fs::metadata(&path).is_ok_and(|log| log.len() >= MAX_LOG_LEN) {
            fs::rename(&path, path.with_extension("old"))?;
        }
        append(&path, &format!("{} {}\n", timestamp(None), printable(line)))
    }
}

/// Whether a folder may hold `entry` before its first campaign. A run that was killed as it began leaves a lock, and a
/// user may bring a corpus, from which nothing is removed.
fn may_precede_campaign(entry: &fs::DirEntry) -> bool {
    let is_process_id = |content: Vec<u8>| content.trim_ascii().iter().all(u8::is_ascii_digit);
    match entry.file_name().to_str() {
        Some("corpus" | "lost+found") => true,
        Some("inbox") => fs::read_dir(entry.path()).is_ok_and(|mut entries| entries.next().is_none()),
        Some("lock" | PROJECT_LOCK) => {
            entry.metadata().is_ok_and(|lock| lock.is_file() && lock.len() < 12)
                && fs::read(entry.path()).is_ok_and(is_process_id)
        }
        _ => false,
    }
}

/// The name and the work folder of each folder in `parent`, sorted.
pub(super) fn subfolders(parent: &Path) -> BTreeMap<String, WorkDir> {
    let paths = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let named = |root: PathBuf| Some((root.file_name()?.to_string_lossy().into_owned(), WorkDir { root }));
    paths.filter(|path| path.is_dir()).filter_map(named).collect()
}

fn is_held(lock: &Path) -> bool {
    File::open(lock).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Locks the file `path`, and writes the id of this process into it.
pub(super) fn take_lock(path: &Path) -> Result<FolderLock> {
    /// `kraken status` holds the lock for an instant, so one try is not enough.
    const TRIES: usize = 10;
    let mut lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    for _ in 0..TRIES {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            locked => {
                locked?;
                lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()))?;
                return Ok(FolderLock { _file: lock });
            }
        }
    }
    bail!("the campaign of process {} is running in it", fs::read_to_string(path)?.trim())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Makes a folder from a list in which `NAME/` is a folder and `NAME=TEXT` is a file.
    fn folder_with(entries: &[&str]) -> TempDir {
        let root = tempfile::tempdir().unwrap();
        for entry in entries {
            match entry.split_once('=') {
                Some((name, text)) => fs::write(root.path().join(name), text).unwrap(),
                None => fs::create_dir(root.path().join(entry)).unwrap(),
            }
        }
        root
    }

    #[test]
    fn a_campaign_takes_a_free_folder_or_its_own() {
        for (entries, is_work_folder) in [
            (&[][..], false),
            (&["corpus/", "lock=1", "lost+found/"], false),
            (&["format=kraken work folder 1\n", "notes.txt="], true),
            (&["format=kraken work folder", "corpus/", "findings/"], true),
            (
                &["format=kraken wo", "corpus/", "findings/", "log=fuzzing t: 9 edges, 2 regions, --seed 1"],
                true,
            ),
            (&["corpus/", "findings/", "status.json={\"contribution_ratio\": 1}"], true),
        ] {
            let root = folder_with(entries);
            assert_eq!(WorkDir::open(root.path()).is_ok(), is_work_folder, "{entries:?}");
            WorkDir::acquire(root.path()).unwrap();
            assert_eq!(fs::read_to_string(root.path().join("format")).unwrap(), format::TEXT);
        }
    }

    #[test]
    fn a_foreign_or_newer_folder_is_refused_untouched() {
        for (entries, reason) in [
            (&["thesis.txt="][..], "not a Kraken work folder"),
            (
                &["corpus/", "findings/", "tmp/", "log=libFuzzer said this", "status.json={}"],
                "not a Kraken work folder",
            ),
            (&["corpus/", "findings/", "log=", "format=clang-format -i"], "not a Kraken work folder"),
            (&["inbox/", "inbox/letter=dear"], "not a Kraken work folder"),
            (&["corpus/", "lock=the user's own"], "not a Kraken work folder"),
            (&["format=A4"], "does not know"),
            (&["format=kraken work folder 999\n", "corpus/", "findings/", "log="], "does not know"),
        ] {
            let root = folder_with(entries);
            for error in [WorkDir::open(root.path()).unwrap_err(), WorkDir::acquire(root.path()).unwrap_err()]
            {
                assert!(error.to_string().contains(reason), "{entries:?}: {error}");
            }
            assert_eq!(
                fs::read_dir(root.path()).unwrap().count(),
                entries.iter().filter(|entry| !entry.trim_end_matches('/').contains('/')).count()
            );
        }
    }

    #[test]
    fn a_folder_has_one_campaign_at_a_time_and_each_gets_an_empty_scratch_folder() {
        let root = folder_with(&[]);
        let (folder, lock) = WorkDir::acquire(root.path()).unwrap();
        let leftover = folder.scratch().join("leftover");
        fs::write(&leftover, "").unwrap();
        let error = format!("{:#}", WorkDir::acquire(root.path()).unwrap_err());
        assert!(error.contains(&format!("process {} is running", std::process::id())), "{error}");
        assert!(folder.is_locked() && leftover.exists());
        drop(lock);
        assert!(!folder.is_locked());
        WorkDir::acquire(root.path()).unwrap();
        assert!(!leftover.exists());
    }

    #[test]
    fn a_damaged_status_is_rebuilt_from_the_files() {
        let (root, folder) = WorkDir::temporary();
        fs::write(folder.corpus().join("input"), "").unwrap();
        for damaged in [&b"{\"corpus\": 7"[..], b"", b"\xff\0[[7"] {
            fs::write(root.path().join("status.json"), damaged).unwrap();
            assert_eq!(folder.status().unwrap().corpus, 1);
        }
    }

    #[test]
    fn a_long_log_is_rotated() {
        let (root, folder) = WorkDir::temporary();
        File::create(root.path().join("log")).unwrap().set_len(MAX_LOG_LEN - 1).unwrap();
        folder.log("first").unwrap();
        folder.log("second").unwrap();
        let read = |name| fs::read_to_string(root.path().join(name)).unwrap();
        assert!(read("log.old").ends_with(" first\n"));
        assert_eq!(read("log").split_once(' ').unwrap().1, "second\n");
    }
}
