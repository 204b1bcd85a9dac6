//! The real folders that are scratch areas where there is no mount namespace.
//!
//! A confined process cannot remove its own, and Kraken may be killed. So the process holds a lock on its folder, and
//! every start of a process removes those that are no longer locked.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::files::{remove_tree, user_temporary_folder};

static HAS_MADE_FOLDERS: AtomicBool = AtomicBool::new(false);

/// Does `work` on the folder that holds this user's scratch areas, after removing the unused ones.
fn after_removing_unused<T>(work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let parent = user_temporary_folder()?.join("scratch");
    fs::create_dir_all(&parent)?;
    // This keeps others from removing a folder that has been made and not yet locked.
    let guard = File::open(&parent)?;
    guard.lock()?;
    for path in fs::read_dir(&parent)?.flatten().map(|entry| entry.path()) {
        if File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            remove_tree(&path);
        }
    }
    let result = work(&parent);
    // A child that another thread has just forked shares the lock, so closing the file might not release it.
    guard.unlock().and(result)
}

/// Makes an empty folder, which stays for as long as any process has the returned file open.
pub(super) fn create_scratch_folder() -> io::Result<(PathBuf, File)> {
    after_removing_unused(|parent| {
        let path = tempfile::Builder::new().prefix("").tempdir_in(parent)?.keep();
        let folder = File::open(&path)?;
        folder.lock().map(|()| (path, folder))
    })
    .inspect(|_| HAS_MADE_FOLDERS.store(true, Relaxed))
}

/// Removes the scratch areas whose processes have ended. Call it when this process has no more to start.
pub fn remove_unused_scratch_folders() {
    if HAS_MADE_FOLDERS.load(Relaxed) {
        _ = after_removing_unused(|_| Ok(()));
    }
}
