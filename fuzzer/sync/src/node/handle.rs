//! Starts and ends the thread that syncs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kraken_manager::run::{Mailbox, Peers};
use kraken_workdir::{Status, WorkDir};

use super::rounds::{Node, Registration};
use super::schedule::CATCH_UP_TIMEOUT;
use crate::format::names::NodeId;
use crate::store::{Access, Address, Client, Role};

/// The manager's handle to the thread that syncs its campaign.
pub struct SyncHandle {
    interval: Duration,
    stop: Arc<AtomicBool>,
    /// The connection to the store, until the thread takes it.
    registration: Option<Registration>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl SyncHandle {
    /// Connects to the store, and fails if that refuses to be read or written. A store that does not answer is no
    /// error, because it may answer later.
    pub fn connect(address: &Address, access: Access, interval: Duration, build: String) -> Result<Self> {
        let context = || format!("cannot sync with {address}");
        let store = Box::new(Client::open(address, access, Role::Node).with_context(context)?);
        let registration = Registration::new(store, NodeId::random()?, build).with_context(context)?;
        Ok(Self { interval, stop: Arc::default(), registration: Some(registration), thread: None })
    }
}

impl Peers for SyncHandle {
    fn join(&mut self, folder: &WorkDir, earlier: &Status) -> Result<Arc<Mailbox>> {
        let registration = self.registration.take().context("a node joins only once")?;
        let node = Node::new(registration, folder, earlier, self.interval)?;
        let mailbox = Arc::clone(&node.mailbox);
        let stop = Arc::clone(&self.stop);
        let (caught_up, wait) = channel();
        self.thread = Some(thread::spawn(move || node.run(&stop, caught_up)));
        _ = wait.recv_timeout(CATCH_UP_TIMEOUT);
        Ok(mailbox)
    }

    fn leave(&mut self) -> Result<()> {
        self.stop.store(true, Relaxed);
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread
            .join()
            .map_err(|_| anyhow!("the thread that syncs panicked: run the command again to send the rest"))?
    }
}
