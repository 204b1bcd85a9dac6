//! The loop of the thread that syncs: a first heartbeat, rounds with pauses between them, and a last push.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kraken_manager::run::Mailbox;
use kraken_workdir::{Status, WorkDir};
use log::debug;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::exporter::Exporter;
use super::importer::Importer;
pub(crate) use super::schedule::Step;
use super::schedule::{self, FinalRetry, NodeState};
use crate::format::envelope::pack;
use crate::format::headers::Heartbeat;
use crate::format::names::{Key, NODES, NodeId};
use crate::format::regions::to_bitmap;
use crate::format::runs::{self, Run, unpack_runs};
use crate::store::{Depth, ListedKey, Store, StoreError};

/// How long the thread sleeps when it has nothing to do.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A node that has tried to write its first heartbeat. It exists before the work folder does.
pub(crate) struct Registration {
    store: Box<dyn Store>,
    run: Run,
    /// The reason why the store could not be reached, if it could not.
    error: Option<StoreError>,
}

impl Registration {
    /// Lists, writes and reads the store once, and fails if the store refuses any of that.
    pub(crate) fn new(mut store: Box<dyn Store>, node: NodeId, build: String) -> Result<Self, StoreError> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into();
        let pause_seconds = schedule::CATCH_UP_TIMEOUT.as_secs_f64();
        let run = Run { node, pause_seconds, host, build, ..Run::default() };
        let heartbeat = pack(&Heartbeat { batches: 0, helped: Vec::new(), run: run.clone() }, &[[]]);
        let key = Key::Heartbeat(node);
        store.set_deadline(Some(store.now() + schedule::CONNECT_TIMEOUT));
        let result =
            store.check_format().and_then(|()| store.put(key, &heartbeat)).and_then(|()| store.get(key));
        store.set_deadline(None);
        match result.err() {
            Some(error @ (StoreError::Refused(_) | StoreError::Missing)) => Err(error),
            error => Ok(Self { store, run, error }),
        }
    }
}

/// The state of the thread that syncs.
pub(crate) struct Node {
    store: Box<dyn Store>,
    /// The state that the node shares with the campaign.
    pub mailbox: Arc<Mailbox>,
    exporter: Exporter,
    importer: Importer,
    rng: StdRng,
    /// The run as the last heartbeat described it.
    run: Run,
    /// The totals of the work folder's earlier runs.
    earlier: Status,
    interval: Duration,
    started: Instant,
    next_round: Instant,
    last_heartbeat: Option<Instant>,
    last_early_push: Option<Instant>,
    /// The number of findings that the work folder had at the last push.
    pushed_findings: u64,
    /// The number of steps that have failed since the last round that worked.
    errors_in_a_row: u32,
    is_format_checked: bool,
    has_joined: bool,
    is_ending: bool,
}

/// Returns whether the store still has an object or a record of the run `node`.
fn knows_run(store: &dyn Store, listing: &[ListedKey], node: NodeId) -> Result<bool, StoreError> {
    if listing.iter().any(|entry| entry.key.node() == node) {
        return Ok(true);
    }
    // A merge deletes the heartbeat of a run that is over, and keeps the run in a batch of runs.
    for entry in listing.iter().filter(|entry| matches!(entry.key, Key::Runs(..))) {
        let runs = match store.get(entry.key) {
            Err(StoreError::Refused(_)) => continue,
            object => unpack_runs(&object?.bytes).unwrap_or_default(),
        };
        if runs.iter().any(|run| run.node == node) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Node {
    /// Prepares to sync `folder`, whose `earlier` runs have those totals. It makes no request.
    pub(crate) fn new(
        Registration { store, run, error }: Registration,
        folder: &WorkDir,
        earlier: &Status,
        interval: Duration,
    ) -> Result<Self> {
        let url = store.address().to_string();
        let mailbox = Arc::new(Mailbox::new(folder.sent_log(&url)?));
        let mut mail = mailbox.mail();
        mail.notes.push(format!("syncing with {url} as node {}, build {}", run.node, run.build));
        mail.counts.store = url;
        mail.counts.node = run.node.to_string();
        drop(mail);
        let now = store.now();
        let mut node = Self {
            exporter: Exporter::new(run.node, run.build.clone(), folder.clone(), Arc::clone(&mailbox)),
            importer: Importer::new(run.node, run.build.clone(), Arc::clone(&mailbox)),
            rng: StdRng::seed_from_u64(run.node.0),
            earlier: earlier.clone(),
            started: now,
            next_round: now,
            last_heartbeat: error.is_none().then_some(now),
            last_early_push: None,
            pushed_findings: earlier.findings,
            errors_in_a_row: 0,
            is_format_checked: error.is_none(),
            has_joined: false,
            is_ending: false,
            store,
            mailbox,
            run,
            interval,
        };
        if let Some(error) = error {
            node.back_off(&error);
        }
        Ok(node)
    }

    /// Syncs until `stop` is set, and then sends what is left. It drops `caught_up` once it has fetched all that it
    /// can, or the store has failed. The campaign waits for that before it starts.
    pub(super) fn run(mut self, stop: &Arc<AtomicBool>, caught_up: Sender<()>) -> Result<()> {
        self.store.set_interrupt(Arc::clone(stop));
        let mut caught_up = Some(caught_up);
        while !stop.load(Relaxed) {
            let step = self.next_step();
            if self.errors_in_a_row > 0 || !matches!(step, Step::Round | Step::Fetch) {
                drop(caught_up.take());
            }
            self.take_step(step);
        }
        self.store.set_interrupt(Arc::default());
        self.finish()
    }

    /// Returns what the node has to do at present.
    pub(crate) fn next_step(&self) -> Step {
        let now = self.store.now();
        let state = NodeState {
            is_round_due: now >= self.next_round,
            can_fetch: self.importer.can_fetch(),
            has_new_finding: self.current_findings() > self.pushed_findings,
            is_backing_off: self.errors_in_a_row > 0,
            since_early_push: self.last_early_push.map(|time| now - time),
        };
        schedule::next_step(state, self.interval)
    }

    /// Carries out `step`, and backs off if the store fails.
    pub(crate) fn take_step(&mut self, step: Step) {
        let result = match step {
            Step::Round => self.round(),
            Step::Fetch => self.importer.fetch(&*self.store, &mut self.exporter.known),
            Step::EarlyPush => {
                debug!("sending a new finding before the next round");
                self.last_early_push = Some(self.store.now());
                self.push()
            }
            Step::Wait => {
                self.store.sleep(POLL_INTERVAL);
                Ok(())
            }
        };
        match result {
            Ok(()) | Err(StoreError::Interrupted) => {}
            Err(error) => self.back_off(&error),
        }
        self.publish_counts();
    }

    fn current_findings(&self) -> u64 {
        self.mailbox.mail().status.as_ref().map_or(self.pushed_findings, |status| status.findings)
    }

    fn pause(&self) -> Duration {
        schedule::pause(self.interval, self.store.now() - self.started, self.mailbox.mail().counts.peers)
    }

    fn note(&self, line: impl Into<String>) {
        self.mailbox.mail().notes.push(line.into());
    }

    fn round(&mut self) -> Result<(), StoreError> {
        let wait = if self.has_joined {
            self.exchange()?
        } else {
            // The first round only reads. What it reads need not be sent, such as the seeds that every node has.
            self.join()?;
            schedule::pause(self.interval, Duration::ZERO, 0).mul_f64(self.rng.random_range(schedule::JITTER))
        };
        self.next_round = self.store.now() + wait;
        if std::mem::take(&mut self.errors_in_a_row) > 0 {
            self.note("the store answers again, and this node is catching up");
        }
        Ok(())
    }

    /// Sends what the store lacks, finds out what it has gained, and returns the wait until the next round.
    fn exchange(&mut self) -> Result<Duration, StoreError> {
        let began = self.store.now();
        let before = self.mailbox.mail().counts.clone();
        if self.errors_in_a_row == 0 && self.importer.queued() == 0 {
            self.store.reset_timeout();
        }
        // A store that is full, or that refuses one batch, can still be read.
        let pushed = self.push();
        self.importer.poll(&*self.store, &mut self.rng).and(pushed)?;

        let took = self.store.now() - began;
        let announced = Duration::from_secs_f64(self.run.pause_seconds);
        let pause = self.pause().min(announced).mul_f64(self.rng.random_range(schedule::JITTER));
        let wait = schedule::wait_after_round(pause, took);
        self.mailbox.mail().counts.rounds += 1;
        self.publish_counts();
        let after = self.mailbox.mail().counts.clone();
        debug!(
            "round {} took {took:.2?} and {} requests: {} inputs and {} bytes sent, {} bytes received, {} peers, \
             {} batches to fetch; the next is in {wait:.2?}",
            after.rounds,
            after.requests - before.requests,
            after.exported - before.exported,
            after.bytes_sent - before.bytes_sent,
            after.bytes_received - before.bytes_received,
            after.peers,
            self.importer.queued(),
        );
        Ok(wait)
    }

    /// Lists the whole store and queues all its inputs. A run does this once.
    fn join(&mut self) -> Result<(), StoreError> {
        if !self.is_format_checked {
            self.store.check_format()?;
        }
        let listing = self.importer.skipped.filter_keys(self.store.list_all(NODES, Depth::Deep)?);
        let last_run = self.mailbox.sent_log().last_run().and_then(NodeId::parse);
        if let Some(last_run) = last_run
            && !knows_run(&*self.store, &listing, last_run)?
        {
            self.exporter.forget_sent();
            self.note("the store has no trace of this folder's last run, so all is sent again");
        }
        self.exporter.read_findings(&*self.store, &listing)?;
        self.mailbox.sent_log().add_run(&self.run.node.to_string());
        self.importer.catch_up(&listing);
        self.has_joined = true;
        debug!(
            "joined a store of {} objects, with {} batches to fetch",
            listing.len(),
            self.importer.queued()
        );
        Ok(())
    }

    /// Sends the batches and then the heartbeat, so that a heartbeat counts only batches that are complete.
    fn push(&mut self) -> Result<(), StoreError> {
        self.pushed_findings = self.current_findings();
        // Peers look for a killed node's last batch only if they had counted the node as alive. So after a long
        // silence a heartbeat also goes first.
        let silence = self.last_heartbeat.map(|time| self.store.now() - time);
        if silence.is_none_or(|silence| silence.as_secs_f64() > self.run.timeout_seconds() / 2.0) {
            self.send_heartbeat(false)?;
        }
        // What the store still has is known only once all its batches have been read.
        if self.importer.queued() == 0 {
            self.exporter.replace_inputs(&std::mem::take(&mut self.importer.damaged));
        }
        match self.exporter.push(&*self.store) {
            pushed @ (Ok(()) | Err(StoreError::Refused(_))) => {
                pushed.and(self.send_heartbeat(self.is_ending))
            }
            failed => failed,
        }
    }

    fn send_heartbeat(&mut self, has_ended: bool) -> Result<(), StoreError> {
        self.publish_counts();
        let mail = self.mailbox.mail();
        let status = mail.status.clone().map(|status| Status { sync: Some(mail.counts.clone()), ..status });
        let regions = to_bitmap(if has_ended { &[] } else { &mail.own_regions });
        drop(mail);
        self.run.beat += 1;
        self.run.has_ended = has_ended;
        self.run.pause_seconds = self.pause().as_secs_f64();
        self.run.status = status.map(|status| runs::since(&self.earlier, status)).unwrap_or_default();
        self.run.hits = self.exporter.hits();
        let heartbeat = Heartbeat {
            batches: self.exporter.batches()[0],
            helped: self.importer.recommendations(),
            run: self.run.clone(),
        };
        self.store.put(Key::Heartbeat(self.run.node), &pack(&heartbeat, &[regions]))?;
        self.last_heartbeat = Some(self.store.now());
        Ok(())
    }

    /// Postpones the next round. The user gets one warning for each outage.
    fn back_off(&mut self, error: &StoreError) {
        if self.errors_in_a_row == 0 {
            self.note(format!(
                "warning: cannot sync with {}: {error}. Fuzzing goes on, and the rest is sent when that works again",
                self.store.address()
            ));
        }
        let wait = schedule::backoff(self.pause(), self.interval, self.errors_in_a_row)
            .mul_f64(self.rng.random_range(schedule::BACKOFF_JITTER));
        self.next_round = self.store.now() + wait;
        self.errors_in_a_row = self.errors_in_a_row.saturating_add(1);
        debug!("error {} in a row: {error}; the next round is in {wait:.2?}", self.errors_in_a_row);
    }

    /// Gives the campaign the new warnings, and the counts for its status.
    fn publish_counts(&mut self) {
        let counters = self.store.counters();
        let mail = &mut *self.mailbox.mail();
        mail.notes
            .extend(self.importer.skipped.warnings.drain(..).map(|warning| format!("warning: {warning}")));
        mail.counts.is_reachable = self.errors_in_a_row == 0;
        mail.counts.requests = counters.requests.load(Relaxed);
        mail.counts.bytes_sent = counters.bytes_sent.load(Relaxed);
        mail.counts.bytes_received = counters.bytes_received.load(Relaxed);
    }

    /// Sends what is left, with the last heartbeat. It fails if inputs or findings remain unsent.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.is_ending = true;
        let result = self.push_with_retries();
        self.errors_in_a_row = u32::from(result.is_err());
        self.publish_counts();
        let Err(error) = result else { return Ok(()) };
        let address = self.store.address();
        let inputs = self.exporter.unsent_inputs().len();
        let findings = self.exporter.unsent_findings().len();
        if inputs + findings > 0 {
            bail!(
                "{inputs} inputs and {findings} findings were not sent to {address}: {error}. They are in the work \
                 folder, and the same command will send them"
            );
        }
        self.note(format!("warning: {address} lacks this run's last counts: {error}"));
        Ok(())
    }

    fn push_with_retries(&mut self) -> Result<(), StoreError> {
        self.store.reset_timeout();
        let mut deadline = self.store.now() + schedule::FINAL_PUSH_TIMEOUT;
        let mut pause = schedule::FINAL_PUSH_PAUSE;
        loop {
            self.store.set_deadline(Some(deadline));
            let batches_before = self.exporter.batches();
            let joined = if self.has_joined { Ok(()) } else { self.join() };
            let Err(error) = joined.and_then(|()| self.push()) else {
                debug!("sent the last heartbeat");
                return Ok(());
            };
            debug!("the last push failed: {error}");
            let has_sent_batch = self.exporter.batches() != batches_before;
            let has_time = self.store.now() + pause < deadline;
            match schedule::final_retry(&error, has_sent_batch, has_time) {
                FinalRetry::ExtendDeadline => {
                    deadline = self.store.now() + schedule::FINAL_PUSH_TIMEOUT;
                    pause = schedule::FINAL_PUSH_PAUSE;
                }
                FinalRetry::AfterPause => self.store.sleep(pause),
                FinalRetry::GiveUp => return Err(error),
            }
            pause *= 2;
        }
    }
}
