//! The thread that syncs one campaign with a store, and when it does so.

mod exporter;
mod importer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use exporter::Exporter;
use importer::{Importer, bitmap_of};
use kraken_campaign::inputs::corpus::name_of;
use kraken_campaign::target::Target;
use kraken_campaign::target::info::TargetInfo;
use kraken_manager::run::{Mailbox, Peers};
use kraken_manager::workdir::{Status, WorkDir};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fleet::has_retired;
use crate::format::envelope::pack;
use crate::format::layout::{Heartbeat, Key, NODES, NodeId, check_format};
use crate::format::runs;
use crate::format::runs::Run;
use crate::store::{Access, Address, Depth, Role, Store, StoreError};

/// How long the start waits for a first answer, and for the corpus; and how long the end tries
/// without getting a batch through.
const GREETING: Duration = Duration::from_secs(5);
const CATCHING_UP: Duration = Duration::from_secs(5);
const PARTING: Duration = Duration::from_secs(20);
/// An outage stretches the pause to this many intervals, but not past that time.
const MAX_BACKOFF: (u32, Duration) = (8, Duration::from_secs(300));
/// A pause is cut to a random share. Staying below 1 leaves time to send, fetch and run a find within two intervals.
const JITTER: std::ops::Range<f64> = 0.75..0.95;
const NAP: Duration = Duration::from_millis(50);

/// The same on every machine on which the target's edges and regions have the same numbers.
pub fn build_id(target: &Target, info: TargetInfo) -> Result<String> {
    let file = std::fs::File::open(target.pinned()).and_then(kraken_campaign::inputs::corpus::name_of_all);
    let file = file.with_context(|| format!("cannot read {}", target.path().display()))?;
    let words = target.arguments.iter().map(|word| word.as_encoded_bytes());
    let head = format!("{file} {} {}", info.edges, info.regions);
    Ok(name_of(&[head.as_bytes()].into_iter().chain(words).collect::<Vec<_>>().join(&0))[..12].into())
}

/// A young campaign finds much and a small fleet costs little, so they sync sooner than `interval` asks.
fn pause(interval: Duration, age: Duration, peers: u64) -> Duration {
    (age / 4).max(Duration::from_millis(1000 + 500 * peers)).min(interval)
}

/// A campaign's place in a fleet.
pub struct Member {
    interval: Duration,
    stop: Arc<AtomicBool>,
    /// Until it joins: the store, the first heartbeat, and why the store could not be reached.
    waiting: Option<(Store, Run, Option<StoreError>)>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Member {
    /// Fails if the store refuses to be read or written. One that does not answer may do so later.
    pub fn enlist(address: &Address, access: Access, interval: Duration, build: String) -> Result<Self> {
        let context = || format!("cannot sync with {address}");
        let mut store = Store::open(address, access, Role::Node).with_context(context)?;
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into();
        let pause_seconds = CATCHING_UP.as_secs_f64();
        let run = Run { node: NodeId::random()?, pause_seconds, host, build, ..Run::default() };
        let heartbeat = pack(&Heartbeat { batches: 0, helped: Vec::new(), run: run.clone() }, &[[]]);
        store.deadline = Some(Instant::now() + GREETING);
        let key = Key::Heartbeat(run.node);
        let greeted = check_format(&store)
            .and_then(|()| store.put(&key.to_string(), &heartbeat))
            .and_then(|()| store.get_one(key.request()).map(drop));
        store.deadline = None;
        match greeted {
            Err(fault @ (StoreError::Refused(_) | StoreError::Missing)) => Err(fault).with_context(context),
            greeted => Ok(Self {
                interval,
                stop: Arc::clone(&store.interrupt),
                waiting: Some((store, run, greeted.err())),
                thread: None,
            }),
        }
    }
}

impl Peers for Member {
    fn join(&mut self, folder: &WorkDir, earlier: &Status) -> Result<Arc<Mailbox>> {
        let (store, run, fault) = self.waiting.take().context("a node joins only once")?;
        let url = store.address.to_string();
        let mailbox = Arc::new(Mailbox::new(folder.sent_log(&url)?));
        let mut mail = mailbox.mail();
        mail.notes.push(format!("syncing with {url} as node {}, build {}", run.node, run.build));
        (mail.counts.store, mail.counts.node) = (url, run.node.to_string());
        drop(mail);
        let (caught_up, awaited) = channel();
        let mut node = Node {
            exporter: Exporter::new(run.node, run.build.clone(), folder.clone(), Arc::clone(&mailbox)),
            importer: Importer::new(run.node, run.build.clone(), Arc::clone(&mailbox)),
            rng: StdRng::seed_from_u64(run.node.seed()),
            mailbox: Arc::clone(&mailbox),
            earlier: earlier.clone(),
            interval: self.interval,
            started: Instant::now(),
            due: Instant::now(),
            hurried: None,
            findings: earlier.findings,
            failures: 0,
            is_checked: fault.is_none(),
            has_joined: false,
            is_parting: false,
            beaten: fault.is_none().then(Instant::now),
            caught_up: Some(caught_up),
            store,
            run,
        };
        fault.into_iter().for_each(|fault| node.back_off(&fault));
        self.thread = Some(thread::spawn(move || node.work()));
        _ = awaited.recv_timeout(CATCHING_UP);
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

struct Node {
    store: Store,
    mailbox: Arc<Mailbox>,
    exporter: Exporter,
    importer: Importer,
    rng: StdRng,
    /// As in the last heartbeat.
    run: Run,
    earlier: Status,
    interval: Duration,
    started: Instant,
    /// When the next round begins.
    due: Instant,
    /// When a finding was last sent out of turn, and how many the folder had at the last push.
    hurried: Option<Instant>,
    findings: u64,
    /// In a row.
    failures: u32,
    is_checked: bool,
    has_joined: bool,
    is_parting: bool,
    /// When the last heartbeat was written.
    beaten: Option<Instant>,
    /// The campaign starts when this is dropped.
    caught_up: Option<Sender<()>>,
}

impl Node {
    fn work(mut self) -> Result<()> {
        while !self.store.interrupt.load(Relaxed) {
            match self.step() {
                Ok(()) | Err(StoreError::Interrupted) => {}
                Err(fault) => self.back_off(&fault),
            }
            self.post_counts();
        }
        let parted = self.part();
        self.post_counts();
        parted
    }

    fn step(&mut self) -> Result<(), StoreError> {
        let is_well = self.failures == 0;
        if Instant::now() >= self.due {
            return self.round();
        } else if self.importer.can_fetch() {
            return self.importer.fetch(&self.store);
        }
        self.caught_up = None;
        let may_hurry = is_well && self.hurried.is_none_or(|time| time.elapsed() >= self.interval);
        if may_hurry && self.findings_now() > self.findings {
            self.hurried = Some(Instant::now());
            return self.push();
        }
        thread::sleep(NAP);
        Ok(())
    }

    fn findings_now(&self) -> u64 {
        self.mailbox.mail().status.as_ref().map_or(self.findings, |status| status.findings)
    }

    fn pause(&self) -> Duration {
        pause(self.interval, self.started.elapsed(), self.mailbox.mail().counts.peers)
    }

    fn round(&mut self) -> Result<(), StoreError> {
        let began = Instant::now();
        if !self.has_joined {
            // What is read before the first push need not be sent, such as the seeds that every node has.
            self.join()?;
            self.due = Instant::now()
                + pause(self.interval, Duration::ZERO, 0).mul_f64(self.rng.random_range(JITTER));
        } else {
            if self.failures == 0 && self.importer.is_idle() {
                self.store.reset_patience();
            }
            // A store that is full, or fails to take one batch, can still be read.
            let pushed = self.push();
            self.importer.look(&self.store, &mut self.rng).and(pushed)?;
            // However slow the store is, some time is left for fetching.
            let promised = Duration::from_secs_f64(self.run.pause_seconds);
            let pause = self.pause().min(promised).mul_f64(self.rng.random_range(JITTER));
            self.due = (began + pause).max(Instant::now() + pause / 2);
            self.mailbox.mail().counts.rounds += 1;
        }
        if std::mem::take(&mut self.failures) > 0 {
            self.mailbox.mail().notes.push("the store answers again, and this node is catching up".into());
        }
        Ok(())
    }

    /// Lists the whole store, once in a run.
    fn join(&mut self) -> Result<(), StoreError> {
        if !self.is_checked {
            check_format(&self.store)?;
        }
        let listing = self.importer.skipped.sift(self.store.list_all(NODES, Depth::Deep)?);
        let last_run = self.mailbox.sent_log().last_run().and_then(NodeId::parse);
        if let Some(last) = last_run
            && listing.iter().all(|entry| entry.key.node() != last)
            && !has_retired(&self.store, &listing, last)?
        {
            self.exporter.start_afresh();
            let note = "the store has no trace of this folder's last run, so all is sent again";
            self.mailbox.mail().notes.push(note.into());
        }
        self.mailbox.sent_log().add_run(&self.run.node.to_string());
        self.importer.catch_up(&listing);
        self.has_joined = true;
        Ok(())
    }

    /// The heartbeat goes last, so it names only batches that are whole.
    fn push(&mut self) -> Result<(), StoreError> {
        self.findings = self.findings_now();
        // Peers look for what a node has left behind only if they took it for alive.
        if self.beaten.is_none_or(|time| time.elapsed().as_secs_f64() > self.run.patience() / 2.0) {
            self.beat(false)?;
        }
        match self.exporter.push(&self.store, &mut self.importer.known) {
            pushed @ (Ok(()) | Err(StoreError::Refused(_))) => pushed.and(self.beat(self.is_parting)),
            failed => failed,
        }
    }

    fn beat(&mut self, has_ended: bool) -> Result<(), StoreError> {
        self.post_counts();
        let mail = self.mailbox.mail();
        let status = mail.status.clone().map(|status| Status { sync: Some(mail.counts.clone()), ..status });
        let regions = bitmap_of(if has_ended { &[] } else { &mail.own_regions });
        drop(mail);
        (self.run.beat, self.run.has_ended) = (self.run.beat + 1, has_ended);
        self.run.pause_seconds = self.pause().as_secs_f64();
        self.run.status = status.map(|status| runs::since(&self.earlier, status)).unwrap_or_default();
        self.run.hits = self.exporter.hits();
        let heartbeat = Heartbeat {
            batches: self.exporter.batches()[0],
            helped: self.importer.helped(),
            run: self.run.clone(),
        };
        self.store.put(&Key::Heartbeat(self.run.node).to_string(), &pack(&heartbeat, &[regions]))?;
        self.beaten = Some(Instant::now());
        Ok(())
    }

    fn back_off(&mut self, fault: &StoreError) {
        if self.failures == 0 {
            self.mailbox.mail().notes.push(format!(
                "warning: cannot sync with {}: {fault}. Fuzzing goes on, and the rest is sent when that works again",
                self.store.address
            ));
        }
        let longest = (MAX_BACKOFF.0 * self.interval).min(MAX_BACKOFF.1).max(self.interval);
        let pause = self.pause().saturating_mul(1 << self.failures.min(16)).min(longest);
        self.due = Instant::now() + pause.mul_f64(self.rng.random_range(0.5..1.0));
        (self.failures, self.caught_up) = (self.failures.saturating_add(1), None);
    }

    fn post_counts(&mut self) {
        let (mail, gauges) = (&mut *self.mailbox.mail(), &self.store.gauges);
        mail.notes
            .extend(self.importer.skipped.warnings.drain(..).map(|warning| format!("warning: {warning}")));
        mail.counts.is_reachable = self.failures == 0;
        mail.counts.requests = gauges.requests.load(Relaxed);
        mail.counts.bytes_sent = gauges.bytes_sent.load(Relaxed);
        mail.counts.bytes_received = gauges.bytes_received.load(Relaxed);
    }

    /// Sends what is left, and says goodbye.
    fn part(&mut self) -> Result<()> {
        const FIRST_PAUSE: Duration = Duration::from_millis(250);
        (self.store.interrupt, self.is_parting) = (Arc::default(), true);
        self.store.reset_patience();
        let (mut deadline, mut pause) = (Instant::now() + PARTING, FIRST_PAUSE);
        let fault = loop {
            self.store.deadline = Some(deadline);
            let sent = self.exporter.batches();
            match if self.has_joined { Ok(()) } else { self.join() }.and_then(|()| self.push()) {
                Ok(()) => {
                    self.failures = 0;
                    return Ok(());
                }
                Err(StoreError::Unavailable(_)) if self.exporter.batches() > sent => {
                    (deadline, pause) = (Instant::now() + PARTING, FIRST_PAUSE)
                }
                Err(StoreError::Unavailable(_) | StoreError::Missing)
                    if Instant::now() + pause < deadline =>
                {
                    thread::sleep(pause)
                }
                Err(fault) => break fault,
            }
            pause *= 2;
        };
        self.failures += 1;
        let address = &self.store.address;
        match self.exporter.unsent() {
            [0, 0] => self
                .mailbox
                .mail()
                .notes
                .push(format!("warning: {address} lacks this run's last counts: {fault}")),
            [inputs, findings] => bail!(
                "{inputs} inputs and {findings} findings were not sent to {address}: {fault}. They are in the work \
                 folder, and the same command will send them"
            ),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_age_and_company_up_to_the_interval() {
        let seconds = |age, peers| pause(Duration::from_secs(60), Duration::from_secs(age), peers).as_secs();
        assert_eq!([seconds(0, 0), seconds(40, 2), seconds(0, 64), seconds(9999, 0)], [1, 10, 33, 60]);
    }
}
