//! The connection to a real bucket or folder. It turns the async calls of `object_store` into blocking ones.

use std::cell::Cell;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, future, stream};
use object_store::list::PaginatedListOptions;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::address::Address;
use super::counters::Counters;
use super::credentials::{self, Access, Bucket};
use super::error::StoreError;
use super::interface::{Depth, Listed, Object, Page, Store, version_of};
use super::{http, local};
use crate::format::names::Key;

/// The timeout doubles whenever a call exceeds it, up to this, so that a large object gets through a slow link.
const MAX_TIMEOUT: Duration = Duration::from_secs(640);
/// How often a call checks whether it must give up.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The most names that S3 lists or deletes in one request.
const NAMES_PER_REQUEST: usize = 1000;

/// Who is using a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A node may create the store's folder. Its calls give up early, because its next round tries again.
    Node,
    /// A command has no next round, so its calls try for longer.
    Command,
}

impl Role {
    fn first_timeout(self) -> Duration {
        Duration::from_secs(if self == Self::Node { 10 } else { 120 })
    }
}

enum Backend {
    Bucket { bucket: Arc<dyn Bucket>, prefix: String },
    Folder { files: LocalFileSystem, root: std::path::PathBuf },
}

/// A [`Store`] that is a bucket or a folder.
pub(crate) struct Client {
    address: Address,
    role: Role,
    backend: Backend,
    counters: Arc<Counters>,
    interrupt: Arc<AtomicBool>,
    deadline: Option<Instant>,
    timeout: Cell<Duration>,
    /// The runtime is only taken when the client is dropped.
    runtime: Option<Runtime>,
}

fn open_folder(root: &std::path::Path, role: Role, counters: &Counters) -> Result<Backend> {
    // The parent must exist, or a share that is not mounted would go unnoticed.
    if role == Role::Node && !root.exists() {
        let created = DirBuilder::new().mode(0o700).create(root);
        created.or_else(|error| root.is_dir().then_some(()).ok_or(error)).context("cannot create it")?;
    }
    ensure!(fs::metadata(root)?.is_dir(), "it is not a folder");
    // The time of a new file shows the file server's clock.
    if let Ok(now) = tempfile::tempfile_in(root).and_then(|file| file.metadata()?.modified()) {
        counters.set_store_time(now);
    }
    let files = LocalFileSystem::new_with_prefix(root)?.with_fsync(true).with_automatic_cleanup(true);
    Ok(Backend::Folder { files, root: root.into() })
}

/// Lists one page of the names that begin with `prefix`, in the store that is at `root` in `bucket`.
async fn list_bucket(
    bucket: &dyn Bucket,
    root: &str,
    prefix: &str,
    depth: Depth,
    page_token: Option<String>,
) -> Result<Page, StoreError> {
    let delimiter = (depth == Depth::Shallow).then(|| "/".into());
    let max_keys = Some(NAMES_PER_REQUEST);
    let options = PaginatedListOptions { delimiter, page_token, max_keys, ..Default::default() };
    let page = bucket.list_paginated(Some(&format!("{root}{prefix}")), options).await?;
    let name = |path: &Path| path.as_ref().strip_prefix(root).unwrap_or(path.as_ref()).to_owned();
    let objects = page.result.objects.iter().map(|object| Listed {
        name: name(&object.location),
        version: version_of((&object.e_tag, object.last_modified, object.size)),
        modified: object.last_modified.timestamp(),
        // Tools that show a bucket as a file system leave an empty object for each folder.
        is_folder: object.size == 0,
    });
    let folder = |path| Listed { name: name(path), version: 0, modified: 0, is_folder: true };
    Ok(Page {
        entries: objects.chain(page.result.common_prefixes.iter().map(folder)).collect(),
        next: page.page_token.filter(|token| !token.is_empty()),
    })
}

/// Runs `work` on another thread, so that a call can give up on a file system that hangs.
async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Client {
    /// Prepares the connection. For a bucket it makes no request yet.
    pub(crate) fn open(address: &Address, access: Access, role: Role) -> Result<Self> {
        let counters = Arc::<Counters>::default();
        let backend = match address {
            Address::Folder(root) => open_folder(root, role, &counters)?,
            Address::Bucket { service, bucket, prefix } => {
                let max_retries = if role == Role::Node { 2 } else { 6 };
                let retry = RetryConfig { max_retries, ..RetryConfig::default() };
                let connector = http::Connector(Arc::clone(&counters));
                let bucket = credentials::connect(*service, bucket, access, retry, connector)?;
                Backend::Bucket { bucket, prefix: prefix.clone() }
            }
        };
        Ok(Self {
            address: address.clone(),
            role,
            backend,
            counters,
            interrupt: Arc::default(),
            deadline: None,
            timeout: role.first_timeout().into(),
            runtime: Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
        })
    }

    fn objects(&self) -> &dyn ObjectStore {
        match &self.backend {
            Backend::Bucket { bucket, .. } => &**bucket,
            Backend::Folder { files, .. } => files,
        }
    }

    fn path(&self, key: Key) -> Path {
        match &self.backend {
            Backend::Bucket { prefix, .. } => format!("{prefix}{key}").into(),
            Backend::Folder { .. } => key.to_string().into(),
        }
    }

    /// Waits for `work`, which makes this many `requests`, until the timeout, the deadline or an interrupt.
    fn block_on<T>(
        &self,
        requests: usize,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.counters.requests.fetch_add(requests as u64, Relaxed);
        let mut work = std::pin::pin!(work);
        // The wait is counted in polls, which leaves out any time for which the process is suspended.
        let mut waited = Duration::ZERO;
        self.runtime.as_ref().expect("the runtime is there until the end").block_on(async {
            while waited < self.timeout.get()
                && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
            {
                if self.interrupt.load(Relaxed) {
                    return Err(StoreError::Interrupted);
                }
                match tokio::time::timeout(POLL_INTERVAL, &mut work).await {
                    Ok(result) => return result,
                    Err(_) => waited += POLL_INTERVAL,
                }
            }
            self.timeout.set((2 * self.timeout.get()).min(MAX_TIMEOUT));
            Err(StoreError::Unavailable("it does not answer in time".into()))
        })
    }

    async fn fetch(&self, key: Key) -> Result<Object, StoreError> {
        if let Backend::Folder { root, .. } = &self.backend {
            let path = root.join(key.to_string());
            if !on_blocking_thread(move || fs::symlink_metadata(path)).await?.is_file() {
                return Err(StoreError::Refused("it is not a regular file".into()));
            }
        }
        let found = self.objects().get(&self.path(key)).await?;
        if found.meta.size > key.max_len() as u64 {
            return Err(StoreError::Refused(format!("it is over the limit of {} MiB", key.max_len() >> 20)));
        }
        let modified = found.meta.last_modified.timestamp();
        let bytes = found.bytes().await?;
        self.counters.bytes_received.fetch_add(bytes.len() as u64, Relaxed);
        Ok(Object { bytes: bytes.into(), modified })
    }
}

impl Store for Client {
    fn address(&self) -> &Address {
        &self.address
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn list(&self, prefix: &str, depth: Depth, page_token: Option<String>) -> Result<Page, StoreError> {
        let page = self.block_on(1, async {
            match &self.backend {
                Backend::Bucket { bucket, prefix: root } => {
                    list_bucket(&**bucket, root, prefix, depth, page_token).await
                }
                Backend::Folder { root, .. } => {
                    let root = root.clone();
                    let prefix = prefix.to_owned();
                    let entries = on_blocking_thread(move || local::list(&root, &prefix, depth)).await?;
                    Ok(Page { entries, next: None })
                }
            }
        });
        page.map_err(|error| match error {
            StoreError::Missing => StoreError::Refused("there is no such bucket or folder".into()),
            error => error,
        })
    }

    fn get_many(&self, keys: &[Key]) -> Result<Vec<Result<Object, StoreError>>, StoreError> {
        self.block_on(keys.len(), async {
            Ok(future::join_all(keys.iter().map(|&key| self.fetch(key))).await)
        })
    }

    fn put(&self, key: Key, content: &[u8]) -> Result<(), StoreError> {
        self.block_on(1, async { Ok(self.objects().put(&self.path(key), content.to_vec().into()).await?) })?;
        self.counters.bytes_sent.fetch_add(content.len() as u64, Relaxed);
        Ok(())
    }

    fn delete(&self, keys: &[Key]) -> Result<(), StoreError> {
        keys.chunks(NAMES_PER_REQUEST).try_for_each(|keys| {
            let paths: Vec<_> = keys.iter().map(|&key| Ok(self.path(key))).collect();
            self.block_on(1, async {
                let results: Vec<_> =
                    self.objects().delete_stream(stream::iter(paths).boxed()).collect().await;
                let mut errors = results.into_iter().filter_map(Result::err).map(StoreError::from);
                errors.find(|error| !matches!(error, StoreError::Missing)).map_or(Ok(()), Err)
            })
        })
    }

    fn set_interrupt(&mut self, flag: Arc<AtomicBool>) {
        self.interrupt = flag;
    }

    fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    fn reset_timeout(&self) {
        self.timeout.set(self.role.first_timeout());
    }
}

impl Drop for Client {
    /// Does not wait for a thread that is stuck in a file system.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
