//! What the protocol needs of a store.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::address::Address;
use super::counters::Counters;
use super::error::StoreError;
use crate::format::names::{FORMAT_PREFIX, Key, newer_format};

/// The number of objects that are fetched at once.
pub(crate) const PARALLEL_GETS: usize = 8;

/// How far a listing goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// It names the folders that it meets.
    Shallow,
    /// It names the objects in those folders. A node's heartbeat comes before the node's batches.
    Deep,
}

/// An entry of a listing.
#[derive(Debug)]
pub(crate) struct Listed {
    /// The path below the store's root.
    pub name: String,
    /// A number that changes whenever the object is written.
    pub version: u64,
    /// When the object was written, in Unix seconds by the store's clock.
    pub modified: i64,
    /// Whether the entry is a folder, and so no object.
    pub is_folder: bool,
}

/// Makes a [`Listed::version`] from an object's metadata.
pub(super) fn version_of(metadata: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(metadata)
}

/// One page of a listing.
#[derive(Debug)]
pub(crate) struct Page {
    /// The entries on this page.
    pub entries: Vec<Listed>,
    /// The token that asks for the next page, if there is one.
    pub next: Option<String>,
}

/// An object that has been fetched.
#[derive(Debug)]
pub(crate) struct Object {
    /// Its content, still packed.
    pub bytes: Vec<u8>,
    /// When it was written, in Unix seconds by the store's clock.
    pub modified: i64,
}

/// A connection to a store. Each call blocks, but gives up after a timeout.
pub(crate) trait Store: Send {
    /// Returns the store's URL, which holds no credentials.
    fn address(&self) -> &Address;
    /// Returns the traffic of this connection.
    fn counters(&self) -> &Counters;
    /// Returns what the store's clock shows, in Unix seconds.
    fn time(&self) -> i64 {
        self.counters().store_time()
    }
    /// Lists one page of the names that begin with `prefix`.
    fn list(&self, prefix: &str, depth: Depth, page_token: Option<String>) -> Result<Page, StoreError>;
    /// Fetches objects in parallel. The outer error means that the call timed out or was interrupted.
    fn get_many(&self, keys: &[Key]) -> Result<Vec<Result<Object, StoreError>>, StoreError>;
    /// Writes an object, or replaces it.
    fn put(&self, key: Key, content: &[u8]) -> Result<(), StoreError>;
    /// Deletes objects. It is no error if one of them has been deleted already.
    fn delete(&self, keys: &[Key]) -> Result<(), StoreError>;
    /// Makes every call fail while `flag` is set.
    fn set_interrupt(&mut self, flag: Arc<AtomicBool>);
    /// Makes every call fail after `deadline`.
    fn set_deadline(&mut self, deadline: Option<Instant>);
    /// Sets the timeout, which grows whenever a call exceeds it, back to its first value.
    fn reset_timeout(&self);

    /// Returns the time by which a node plans its rounds. Tests have a clock that they advance themselves.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Returns once `duration` has passed by that clock.
    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    /// Fetches one object.
    fn get(&self, key: Key) -> Result<Object, StoreError> {
        self.get_many(&[key])?.pop().unwrap_or(Err(StoreError::Missing))
    }

    /// Lists all the names that begin with `prefix`.
    fn list_all(&self, prefix: &str, depth: Depth) -> Result<Vec<Listed>, StoreError> {
        let mut all = Vec::new();
        let mut page_token = None;
        loop {
            let page = self.list(prefix, depth, page_token)?;
            all.extend(page.entries);
            page_token = page.next;
            if page_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Returns the seconds since `modified`. Both times are by the store's clock, so no two clocks need agree.
    fn age(&self, modified: i64) -> f64 {
        self.time().saturating_sub(modified).max(0) as f64
    }

    /// Refuses a store to which a later version of Kraken has written.
    fn check_format(&self) -> Result<(), StoreError> {
        let listing = self.list_all(FORMAT_PREFIX, Depth::Shallow)?;
        match newer_format(listing.iter().filter(|entry| entry.is_folder).map(|entry| &*entry.name)) {
            Some(version) => Err(StoreError::Refused(format!(
                "it is in format {version}, which this version of Kraken does not know; it was left as it is"
            ))),
            None => Ok(()),
        }
    }
}
