//! A bucket or a folder, behind calls that block, give up in time and can be interrupted.

mod address;
mod credentials;
mod error;
mod http;
mod local;

use std::cell::Cell;
use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

pub use address::Address;
use anyhow::{Context, Result, ensure};
use credentials::Bucket;
pub use credentials::{Access, withdraw_credentials};
pub(crate) use error::StoreError;
use futures_util::{StreamExt, future, stream};
use object_store::list::PaginatedListOptions;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, RetryConfig};
use tokio::runtime::Runtime;

/// How many objects are fetched at once.
pub(crate) const AT_ONCE: usize = 8;
/// Patience doubles each time that it runs out, up to this, so a slow link gets a large object through.
const MAX_PATIENCE: Duration = Duration::from_secs(640);
const GLANCE: Duration = Duration::from_millis(50);

/// Who is using a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It may begin a store, and tries again in its own time.
    Node,
    Command,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Shallow,
    Deep,
}

/// An entry of a listing.
#[derive(Debug)]
pub(crate) struct Listed {
    /// Below the store's root.
    pub name: String,
    /// Changes whenever the object is written.
    pub version: u64,
    /// In seconds, by the store's clock.
    pub modified: i64,
    pub is_folder: bool,
}

fn version_of(marks: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(marks)
}

#[derive(Debug)]
pub(crate) struct Object {
    pub bytes: Vec<u8>,
    pub modified: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Gauges {
    pub requests: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
    /// The seconds by which the store's clock is ahead of ours.
    lead: AtomicI64,
}

fn seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64)
}

impl Gauges {
    fn set_clock(&self, now: SystemTime) {
        self.lead.store(seconds(now) - seconds(SystemTime::now()), Relaxed);
    }
}

enum Lister {
    Bucket(Arc<dyn Bucket>),
    Folder(PathBuf),
}

pub(crate) struct Store {
    pub address: Address,
    pub gauges: Arc<Gauges>,
    /// While this is set, and after the deadline, every call fails.
    pub interrupt: Arc<AtomicBool>,
    pub deadline: Option<Instant>,
    objects: Arc<dyn ObjectStore>,
    lister: Lister,
    prefix: String,
    patience: Cell<Duration>,
    least_patience: Duration,
    /// It is only taken when the store is dropped.
    runtime: Option<Runtime>,
}

impl Store {
    pub(crate) fn open(address: &Address, access: Access, role: Role) -> Result<Self> {
        let (max_retries, patience) = if role == Role::Node { (2, 10) } else { (6, 120) };
        let gauges = Arc::<Gauges>::default();
        let (objects, lister, prefix): (Arc<dyn ObjectStore>, _, _) = match address {
            Address::Folder(path) => {
                // Its parent must be there, or a share that is not mounted would go unnoticed.
                if role == Role::Node && !path.exists() {
                    let created = DirBuilder::new().mode(0o700).create(path);
                    created
                        .or_else(|error| path.is_dir().then_some(()).ok_or(error))
                        .context("cannot create it")?;
                }
                ensure!(fs::metadata(path)?.is_dir(), "it is not a folder");
                let written = tempfile::tempfile_in(path).and_then(|file| file.metadata()?.modified());
                written.into_iter().for_each(|now| gauges.set_clock(now));
                let files =
                    LocalFileSystem::new_with_prefix(path)?.with_fsync(true).with_automatic_cleanup(true);
                (Arc::new(files), Lister::Folder(path.clone()), String::new())
            }
            Address::Bucket { service, bucket, prefix } => {
                let (retry, connector) = (
                    RetryConfig { max_retries, ..RetryConfig::default() },
                    http::Connector(Arc::clone(&gauges)),
                );
                let bucket = credentials::connect(*service, bucket, access, retry, connector)?;
                (Arc::clone(&bucket) as _, Lister::Bucket(bucket), prefix.clone())
            }
        };
        Ok(Self {
            address: address.clone(),
            gauges,
            interrupt: Arc::default(),
            deadline: None,
            objects,
            lister,
            prefix,
            patience: Duration::from_secs(patience).into(),
            least_patience: Duration::from_secs(patience),
            runtime: Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
        })
    }

    /// The seconds since `modified`. Both ends are read from the store's clock, so no two clocks need agree.
    pub(crate) fn age(&self, modified: i64) -> f64 {
        (seconds(SystemTime::now()) + self.gauges.lead.load(Relaxed)).saturating_sub(modified).max(0) as f64
    }

    pub(crate) fn reset_patience(&self) {
        self.patience.set(self.least_patience);
    }

    fn path(&self, name: &str) -> Path {
        format!("{}{name}", self.prefix).into()
    }

    fn run<T>(
        &self,
        requests: usize,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.gauges.requests.fetch_add(requests as u64, Relaxed);
        let (mut work, mut waited) = (std::pin::pin!(work), Duration::ZERO);
        self.runtime.as_ref().expect("it is there until the end").block_on(async {
            // Counting glances leaves out the time for which the process is suspended.
            while waited < self.patience.get()
                && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
            {
                if self.interrupt.load(Relaxed) {
                    return Err(StoreError::Interrupted);
                }
                match tokio::time::timeout(GLANCE, &mut work).await {
                    Ok(result) => return result,
                    Err(_) => waited += GLANCE,
                }
            }
            self.patience.set((2 * self.patience.get()).min(MAX_PATIENCE));
            Err(StoreError::Unavailable("it does not answer in time".into()))
        })
    }

    /// One page of the names that begin with `start`, and the token for the next. A deep listing has a node's
    /// heartbeat before its batches.
    pub(crate) fn list(
        &self,
        start: &str,
        depth: Depth,
        page_token: Option<String>,
    ) -> Result<(Vec<Listed>, Option<String>), StoreError> {
        let page = self.run(1, async {
            let bucket = match &self.lister {
                Lister::Bucket(bucket) => bucket,
                Lister::Folder(root) => {
                    let (root, folder) =
                        (root.clone(), start[..start.rfind('/').map_or(0, |end| end + 1)].to_owned());
                    let mut all = off_thread(move || local::list(&root, &folder, depth)).await?;
                    all.retain(|entry| entry.name.starts_with(start));
                    return Ok((all, None));
                }
            };
            let delimiter = (depth == Depth::Shallow).then(|| "/".into());
            let options =
                PaginatedListOptions { delimiter, page_token, max_keys: Some(1000), ..Default::default() };
            let page = bucket.list_paginated(Some(&format!("{}{start}", self.prefix)), options).await?;
            let name =
                |path: &Path| path.as_ref().strip_prefix(&self.prefix).unwrap_or(path.as_ref()).to_owned();
            let objects = page.result.objects.iter().map(|object| Listed {
                name: name(&object.location),
                version: version_of((&object.e_tag, object.last_modified, object.size)),
                modified: object.last_modified.timestamp(),
                // Tools that show a bucket as a file system leave these.
                is_folder: object.size == 0,
            });
            let folder = |path| Listed { name: name(path), version: 0, modified: 0, is_folder: true };
            Ok((
                objects.chain(page.result.common_prefixes.iter().map(folder)).collect(),
                page.page_token.filter(|token| !token.is_empty()),
            ))
        });
        page.map_err(|fault| match fault {
            StoreError::Missing => StoreError::Refused("there is no such bucket or folder".into()),
            fault => fault,
        })
    }

    pub(crate) fn list_all(&self, start: &str, depth: Depth) -> Result<Vec<Listed>, StoreError> {
        let (mut all, mut token) = self.list(start, depth, None)?;
        while token.is_some() {
            let (page, next) = self.list(start, depth, token)?;
            all.extend(page);
            token = next;
        }
        Ok(all)
    }

    async fn fetch(&self, name: String, max_len: usize) -> Result<Object, StoreError> {
        if let Lister::Folder(root) = &self.lister {
            let path = root.join(&name);
            if !off_thread(move || fs::symlink_metadata(path)).await?.is_file() {
                return Err(StoreError::Refused("it is not a regular file".into()));
            }
        }
        let found = self.objects.get(&self.path(&name)).await?;
        if found.meta.size > max_len as u64 {
            return Err(StoreError::Refused(format!("it is over the limit of {} MiB", max_len >> 20)));
        }
        let (modified, bytes) = (found.meta.last_modified.timestamp(), found.bytes().await?);
        self.gauges.bytes_received.fetch_add(bytes.len() as u64, Relaxed);
        Ok(Object { bytes: bytes.into(), modified })
    }

    /// Fetches objects side by side, each by its name and the most bytes that it may have.
    pub(crate) fn get(
        &self,
        objects: impl ExactSizeIterator<Item = (String, usize)>,
    ) -> Result<Vec<Result<Object, StoreError>>, StoreError> {
        let requests = objects.len();
        self.run(requests, async {
            Ok(future::join_all(objects.map(|(name, len)| self.fetch(name, len))).await)
        })
    }

    pub(crate) fn get_one(&self, (name, max_len): (String, usize)) -> Result<Object, StoreError> {
        self.run(1, self.fetch(name, max_len))
    }

    pub(crate) fn put(&self, name: &str, content: &PutPayload) -> Result<(), StoreError> {
        self.run(1, async { Ok(self.objects.put(&self.path(name), content.clone()).await?) })?;
        self.gauges.bytes_sent.fetch_add(content.content_length() as u64, Relaxed);
        Ok(())
    }

    /// Another may have deleted some already.
    pub(crate) fn delete(&self, names: &[String]) -> Result<(), StoreError> {
        names.chunks(1000).try_for_each(|names| {
            let paths: Vec<_> = names.iter().map(|name| Ok(self.path(name))).collect();
            self.run(1, async {
                let results: Vec<_> = self.objects.delete_stream(stream::iter(paths).boxed()).collect().await;
                let mut faults = results.into_iter().filter_map(Result::err).map(StoreError::from);
                faults.find(|fault| !matches!(fault, StoreError::Missing)).map_or(Ok(()), Err)
            })
        })
    }
}

/// A file system that hangs must not keep a call from giving up.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Drop for Store {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
