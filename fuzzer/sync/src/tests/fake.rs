//! A store in memory, and a clock that moves only when it is told to.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::format::names::Key;
use crate::store::{Address, Counters, Depth, Listed, Object, Page, Store, StoreError};

pub(super) struct FakeClock {
    start: Instant,
    elapsed: Mutex<Duration>,
}

impl FakeClock {
    pub(super) fn elapsed(&self) -> Duration {
        *self.elapsed.lock().unwrap()
    }

    pub(super) fn sleep(&self, duration: Duration) {
        *self.elapsed.lock().unwrap() += duration;
    }
}

#[derive(Clone)]
pub(super) struct StoredObject {
    pub bytes: Vec<u8>,
    version: u64,
    modified: i64,
}

/// How the store fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// Every request fails.
    Down,
    /// It refuses to write batches.
    RefusesBatches,
    /// It writes a batch, but the answer is lost.
    LosesAnswers,
    /// It writes batches, but no heartbeat.
    DropsHeartbeats,
    /// It deletes nothing.
    RefusesDeletes,
}

/// What all connections to one store share.
#[derive(Clone)]
pub(super) struct Bucket {
    pub clock: Arc<FakeClock>,
    objects: Arc<Mutex<BTreeMap<String, StoredObject>>>,
    fault: Arc<Mutex<Option<Fault>>>,
}

impl Bucket {
    pub(super) fn new() -> Self {
        let clock = Arc::new(FakeClock { start: Instant::now(), elapsed: Mutex::default() });
        Self { clock, objects: Arc::default(), fault: Arc::default() }
    }

    pub(super) fn connect(&self) -> Box<dyn Store> {
        let address = Address::parse("s3://fake").unwrap();
        Box::new(Connection { bucket: self.clone(), address, counters: Counters::default() })
    }

    pub(super) fn objects(&self) -> MutexGuard<'_, BTreeMap<String, StoredObject>> {
        self.objects.lock().unwrap()
    }

    /// Counts the objects whose names hold `part`.
    pub(super) fn count(&self, part: &str) -> usize {
        self.objects().keys().filter(|name| name.contains(part)).count()
    }

    pub(super) fn set_fault(&self, fault: Option<Fault>) {
        *self.fault.lock().unwrap() = fault;
    }

    fn has_fault(&self, fault: Fault) -> bool {
        *self.fault.lock().unwrap() == Some(fault)
    }
}

struct Connection {
    bucket: Bucket,
    address: Address,
    counters: Counters,
}

fn unavailable() -> StoreError {
    StoreError::Unavailable("it does not answer".into())
}

impl Connection {
    fn request(&self) -> Result<(), StoreError> {
        self.counters.requests.fetch_add(1, Relaxed);
        if self.bucket.has_fault(Fault::Down) { Err(unavailable()) } else { Ok(()) }
    }
}

impl Store for Connection {
    fn address(&self) -> &Address {
        &self.address
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn time(&self) -> i64 {
        self.bucket.clock.elapsed().as_secs() as i64
    }

    fn list(&self, prefix: &str, depth: Depth, _: Option<String>) -> Result<Page, StoreError> {
        self.request()?;
        let mut entries: Vec<Listed> = Vec::new();
        for (name, object) in self.bucket.objects().iter().filter(|(name, _)| name.starts_with(prefix)) {
            let slash = name[prefix.len()..].find('/').filter(|_| depth == Depth::Shallow);
            let name = slash.map_or(&name[..], |at| &name[..prefix.len() + at]).into();
            entries.push(Listed {
                name,
                version: object.version,
                modified: object.modified,
                is_folder: slash.is_some(),
            });
        }
        entries.dedup_by(|a, b| a.name == b.name);
        Ok(Page { entries, next: None })
    }

    fn get_many(&self, keys: &[Key]) -> Result<Vec<Result<Object, StoreError>>, StoreError> {
        let get = |key: &Key| {
            self.request()?;
            let object = self.bucket.objects().get(&key.to_string()).cloned().ok_or(StoreError::Missing)?;
            Ok(Object { bytes: object.bytes, modified: object.modified })
        };
        Ok(keys.iter().map(get).collect())
    }

    fn put(&self, key: Key, content: &[u8]) -> Result<(), StoreError> {
        self.request()?;
        let is_heartbeat = matches!(key, Key::Heartbeat(_));
        if is_heartbeat && self.bucket.has_fault(Fault::DropsHeartbeats) {
            return Err(unavailable());
        }
        if !is_heartbeat && self.bucket.has_fault(Fault::RefusesBatches) {
            return Err(StoreError::Refused("it is full".into()));
        }
        let mut objects = self.bucket.objects();
        let earlier = objects.get(&key.to_string());
        assert!(is_heartbeat || earlier.is_none_or(|earlier| earlier.bytes == content), "{key} has changed");
        let version = earlier.map_or(1, |earlier| earlier.version + 1);
        objects
            .insert(key.to_string(), StoredObject { bytes: content.into(), version, modified: self.time() });
        if !is_heartbeat && self.bucket.has_fault(Fault::LosesAnswers) { Err(unavailable()) } else { Ok(()) }
    }

    fn delete(&self, keys: &[Key]) -> Result<(), StoreError> {
        self.request()?;
        if self.bucket.has_fault(Fault::RefusesDeletes) {
            return Err(StoreError::Refused("it keeps everything".into()));
        }
        keys.iter().for_each(|key| _ = self.bucket.objects().remove(&key.to_string()));
        Ok(())
    }

    fn now(&self) -> Instant {
        self.bucket.clock.start + self.bucket.clock.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        self.bucket.clock.sleep(duration);
    }

    fn set_interrupt(&mut self, _: Arc<AtomicBool>) {}

    fn set_deadline(&mut self, _: Option<Instant>) {}

    fn reset_timeout(&self) {}
}
