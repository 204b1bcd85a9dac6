//! The file from which a program reads its input.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::{Context, Result};
use kraken_os::confinement::Confinement;
use kraken_os::files::remove_tree;
use kraken_os::process::procfs::path_of_descriptor;
use kraken_os::shm::new_file;
use nix::unistd::Pid;

use crate::Target;

#[derive(Debug)]
pub struct InputFile {
    /// The path at which the program finds it. One in memory has none.
    pub path: PathBuf,
    /// A program's standard input shares its position.
    pub file: File,
    /// The lines of the input's own arguments, for a program that is started for it alone.
    pub arguments: String,
    /// The path at which this process finds it, and its inode and mode, unless it is in memory.
    on_disk: Option<(PathBuf, (u64, u32))>,
    place: Place,
}

/// Where an input file is.
#[derive(Debug)]
enum Place {
    Memory,
    /// In a real folder that it has to itself.
    Own(OwnFolder),
    /// At a fixed path, in the scratch area of one process. It is in memory until that has started, and then in the
    /// folder that is open here.
    Private(Option<File>),
    /// At a fixed, real path, from which it is removed afterwards.
    Shared,
}

/// A folder in which a program may leave files beside its input, and then refuse to overwrite them.
#[derive(Debug)]
struct OwnFolder {
    path: PathBuf,
    modified: Option<SystemTime>,
    /// How many more times it is listed whatever its time says, since that time is too coarse to show every change.
    listings_left: u32,
}

impl OwnFolder {
    const LISTINGS: u32 = 1000;

    /// Removes everything but `input`.
    fn remove_leftovers(&mut self, input: &Path) {
        let modified = fs::metadata(&self.path).and_then(|folder| folder.modified()).ok();
        if std::mem::replace(&mut self.modified, modified) == modified && self.listings_left == 0 {
            return;
        }
        self.listings_left = self.listings_left.saturating_sub(1);
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if Some(&*entry.file_name()) != input.file_name() {
                remove_tree(&entry.path());
                self.listings_left = Self::LISTINGS;
            }
        }
    }
}

impl InputFile {
    /// Creates an empty file for `target`: at its fixed path, or else in `folder`, or else in memory.
    pub(crate) fn create(target: &Target, folder: Option<&Path>) -> Result<Self> {
        let (path, place) = match (&target.input_file, folder) {
            (Some(path), _) if target.shares_input_file() => (path.into(), Place::Shared),
            (Some(path), _) => (path.into(), Place::Private(None)),
            (None, Some(folder)) => {
                let path = std::path::absolute(folder.join(format!("input{}", target.suffix)))?;
                let own = OwnFolder {
                    path: folder.canonicalize()?,
                    modified: None,
                    listings_left: OwnFolder::LISTINGS,
                };
                (path, Place::Own(own))
            }
            (None, None) => (PathBuf::new(), Place::Memory),
        };
        let mut input = Self { path, file: new_file(0)?, arguments: String::new(), on_disk: None, place };
        if matches!(input.place, Place::Shared | Place::Own(_)) {
            input
                .create_at(input.path.clone())
                .with_context(|| format!("cannot write {}", input.path.display()))?;
        }
        Ok(input)
    }

    /// Like [`Self::create`], for a fork server. If the machine allows, `folder` is private, and so in memory.
    pub(crate) fn for_server(target: &Target, folder: Option<&Path>) -> Result<Self> {
        let path = folder
            .and_then(|folder| std::path::absolute(folder.join(format!("input{}", target.suffix))).ok());
        match path.filter(|path| target.input_file.is_none() && !target.permissions.shares_file(path)) {
            Some(path) => Self::create(&Target { input_file: Some(path.into()), ..target.clone() }, None),
            None => Self::create(target, folder),
        }
    }

    fn create_at(&mut self, location: PathBuf) -> io::Result<()> {
        // What the program has left in its place may be read-only, or a folder.
        match self.place {
            Place::Shared => _ = fs::remove_file(&location),
            _ => remove_tree(&location),
        }
        self.adopt(File::options().read(true).write(true).create_new(true).open(&location)?, location)
    }

    fn adopt(&mut self, file: File, location: PathBuf) -> io::Result<()> {
        let found = file.metadata()?;
        self.on_disk = Some((location, (found.ino(), found.mode())));
        self.file = file;
        Ok(())
    }

    /// Gives the process of this `confinement` the file, with its present content.
    pub(super) fn make_visible(&self, confinement: &mut Confinement) -> io::Result<()> {
        match &self.place {
            Place::Own(folder) => confinement.writable.push(folder.path.clone()),
            Place::Private(_) => {
                let mut content = vec![0; self.file.metadata()?.len() as usize];
                self.file.read_exact_at(&mut content, 0)?;
                confinement.private_file = Some((self.path.clone(), content));
            }
            Place::Memory | Place::Shared => {}
        }
        Ok(())
    }

    /// Makes later inputs go into the scratch area of `process`, if the file is there. Call it before that runs an input.
    pub(crate) fn follow(&mut self, process: Pid) -> io::Result<()> {
        if let (Place::Private(open), Some(folder), Some(name)) =
            (&mut self.place, self.path.parent(), self.path.file_name())
        {
            // The program can no longer lead this process elsewhere by a link, once the folder is open.
            let folder = folder.canonicalize()?;
            let mut seen = OsString::from(format!("/proc/{process}/root"));
            seen.push(folder);
            let location = path_of_descriptor(open.insert(File::open(seen)?).as_fd()).join(name);
            // A program that has opened the file before `__AFL_INIT` must go on seeing it.
            match File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(&location) {
                Ok(file) => self.adopt(file, location)?,
                Err(_) => self.create_at(location)?,
            }
        }
        Ok(())
    }

    /// The standard input for `target`.
    pub(crate) fn stdin(&self, target: &Target) -> io::Result<Stdio> {
        Ok(if target.names_input() { Stdio::null() } else { self.file.try_clone()?.into() })
    }

    pub(crate) fn fill(&mut self, input: &[u8]) -> Result<()> {
        if let Place::Own(folder) = &mut self.place {
            folder.remove_leftovers(&self.path);
        }
        self.overwrite(input).with_context(|| format!("cannot write the input file {}", self.path.display()))
    }

    fn overwrite(&mut self, input: &[u8]) -> io::Result<()> {
        let old_len = match &self.on_disk {
            None => self.file.rewind().and_then(|()| self.file.metadata())?.len(),
            Some((location, made)) => match fs::symlink_metadata(location) {
                Ok(found) if (found.ino(), found.mode()) == *made => found.len(),
                // Compressors and the like remove, replace or lock what they have read.
                _ => self.create_at(location.clone()).map(|()| 0)?,
            },
        };
        self.file.write_all_at(input, 0)?;
        if old_len > input.len() as u64 { self.file.set_len(input.len() as u64) } else { Ok(()) }
    }
}

impl Drop for InputFile {
    fn drop(&mut self) {
        if let Place::Shared = self.place {
            _ = fs::remove_file(&self.path);
        }
    }
}
