//! The thread that writes the work folder, so that a slow or full disk never holds up the broker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kraken_campaign::inputs::corpus::CorpusFiles;
use kraken_campaign::target::ReportStyle;
use kraken_campaign::target::info::TargetInfo;
use kraken_campaign::target::replay::Replayer;
use libafl_kraken::launcher::failure::Failure;

use super::Mailbox;
use super::settings::Settings;
use crate::events::CampaignEvent;
use crate::triage::dedup::Deduplicator;
use crate::triage::replays::{Triage, TriageJob, TriageResult};
use crate::triage::tracker::CrashTracker;
use crate::workdir::{Finding, Fingerprint, History, Status, WorkDir};

/// How long seeds are copied for at a time, with finds and findings in between.
const SEED_TIME: Duration = Duration::from_millis(350);
/// How long the end of a campaign waits for replays, for minimising, and for either after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_FOR_MINIMISING: Duration = Duration::from_secs(3);
const PATIENCE_IF_INTERRUPTED: Duration = Duration::from_millis(200);
/// The campaign ends once the folder could not be written for this long.
const MAX_OUTAGE: Duration = Duration::from_secs(300);

/// Something to write.
#[derive(Debug)]
pub(super) enum WriteRequest {
    Input {
        serial: u32,
        input: Vec<u8>,
        is_seed: bool,
        is_import: bool,
    },
    Failure(Failure),
    TriageResult(TriageJob, Box<Finding>, TriageResult),
    CampaignEvent(CampaignEvent),
    /// Writes all that came before it first, so no status claims what a kill would lose.
    Status(Box<Status>),
    Close,
}

/// News reaches the user through here, once it is on disk.
#[derive(Debug)]
pub(super) struct WriterHandle {
    entries: Sender<WriteRequest>,
    news: Receiver<CampaignEvent>,
    thread: JoinHandle<Result<()>>,
}

struct Writer {
    folder: WorkDir,
    corpus: CorpusFiles,
    tracker: CrashTracker,
    history: History,
    outbox: Sender<CampaignEvent>,
    interrupted: Arc<AtomicBool>,
    mailbox: Option<Arc<Mailbox>>,
    /// The manager's latest, and the last whose coverage was all on disk.
    status: Status,
    saved: Status,
    /// Since when the folder could not be written.
    outage: Option<Instant>,
}

impl WriterHandle {
    /// `status` is what holds before the first of the manager's.
    pub(super) fn start(
        folder: WorkDir,
        settings: &Settings,
        info: TargetInfo,
        status: Status,
        interrupted: Arc<AtomicBool>,
        mailbox: Option<Arc<Mailbox>>,
    ) -> Result<Self> {
        let ((entries, inbox), (outbox, news)) = (channel(), channel());
        let rulings = Sender::clone(&entries);
        let Settings { target, limits, checks, .. } = settings.clone();
        let replayer = Replayer { target, limits, checks, reports: ReportStyle::Raw };
        let triage = Triage::start(&replayer, info.harness_caller, move |job, finding, ruling| {
            _ = rulings.send(WriteRequest::TriageResult(job, Box::new(finding), ruling));
        });
        let deduplicator = Deduplicator::new(&settings.target, info.harness_caller);
        let desk = Writer {
            corpus: CorpusFiles::new(folder.corpus(), folder.drafts())?,
            tracker: CrashTracker::open(&folder, triage, &settings.target.build, deduplicator)?,
            history: History::resume(folder.clone(), &status),
            folder,
            outbox,
            interrupted,
            mailbox,
            saved: status.clone(),
            status,
            outage: None,
        };
        Ok(Self { entries, news, thread: thread::spawn(move || desk.work(&inbox)) })
    }

    pub(super) fn send(&self, entry: WriteRequest) {
        // If the thread has panicked, `finish` says so.
        _ = self.entries.send(entry);
    }

    /// Logs a line, and passes it on to the user.
    pub(super) fn note(&self, note: String) {
        self.send(WriteRequest::CampaignEvent(CampaignEvent::Note(note)));
    }

    pub(super) fn news(&self) -> impl Iterator<Item = CampaignEvent> {
        self.news.try_iter()
    }

    pub(super) fn has_panicked(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written.
    pub(super) fn finish(self, tell: &mut dyn FnMut(CampaignEvent)) -> Result<()> {
        self.send(WriteRequest::Close);
        self.news.iter().for_each(tell);
        self.thread.join().map_err(|_| anyhow!("the thread that writes the work folder panicked"))?
    }
}

impl Writer {
    fn work(mut self, inbox: &Receiver<WriteRequest>) -> Result<()> {
        for entry in inbox.iter().take_while(|entry| !matches!(entry, WriteRequest::Close)) {
            self.take(entry);
        }
        let closed = Instant::now();
        while self.tracker.awaited != [0; 3] {
            for (job, patience) in
                [(TriageJob::Judge, PATIENCE), (TriageJob::Minimise, PATIENCE_FOR_MINIMISING)]
            {
                if closed.elapsed() >= if self.is_interrupted() { PATIENCE_IF_INTERRUPTED } else { patience }
                {
                    self.tracker.triage.cancel(job);
                }
            }
            inbox.recv_timeout(Duration::from_millis(5)).into_iter().for_each(|entry| self.take(entry));
        }
        while self.corpus.backlog() > 0
            && !self.is_interrupted()
            && self.corpus.flush_within(SEED_TIME).is_ok()
        {}
        let saved = self.save();
        let (inputs, findings) = (self.corpus.backlog(), self.tracker.findings.unsaved());
        if saved.is_ok() && inputs > 0 {
            self.tell(CampaignEvent::Note(format!(
                "{inputs} seeds may not be in the corpus yet: name them again to resume"
            )));
        }
        saved.with_context(|| {
            format!("{inputs} inputs and {findings} findings are not saved, and the rest can be resumed")
        })
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    fn tell(&self, news: CampaignEvent) {
        // If the log cannot be written, nor can the status, which says so.
        match &news {
            CampaignEvent::Note(note) | CampaignEvent::Resized(note) => _ = self.folder.log(note),
            CampaignEvent::Finding(finding) => {
                _ = self.folder.log(&format!("new finding {}: {}", finding.id, finding.title()))
            }
            CampaignEvent::Status(_)
            | CampaignEvent::Unsaved(_)
            | CampaignEvent::Unwritable
            | CampaignEvent::Unsent(_)
            | CampaignEvent::Suspending => {}
        }
        _ = self.outbox.send(news);
    }

    fn pass_on_news(&mut self) {
        std::mem::take(&mut self.tracker.news).into_iter().for_each(|news| self.tell(news));
    }

    fn take(&mut self, entry: WriteRequest) {
        // A failure that is not saved has been printed, and a ruling can be made again.
        match entry {
            WriteRequest::Input { serial, input, is_seed, is_import } => {
                if let Some(mailbox) = self.mailbox.as_ref().filter(|_| is_import) {
                    mailbox.sent_log().add(Fingerprint::of(&input));
                }
                if is_seed { self.corpus.put_seed(serial, input) } else { self.corpus.put(serial, input) }
            }
            WriteRequest::Failure(failure) => _ = self.tracker.record(failure),
            WriteRequest::TriageResult(job, finding, ruling) => {
                _ = self.tracker.follow(job, *finding, ruling)
            }
            WriteRequest::CampaignEvent(news) => self.tell(news),
            WriteRequest::Status(status) => {
                self.status = *status;
                let saved = self.save();
                self.note_outage(saved);
            }
            WriteRequest::Close => {}
        }
        self.pass_on_news();
    }

    /// Writes all that it can, and gives the first error.
    fn save(&mut self) -> Result<()> {
        let findings = self.tracker.flush();
        self.mailbox.iter().for_each(|mailbox| mailbox.sent_log().flush());
        let corpus = self.corpus.flush_within(if self.is_interrupted() { SEED_TIME / 4 } else { SEED_TIME });
        if self.corpus.backlog() == 0 {
            self.saved = self.status.clone();
        }
        let status = Status {
            corpus: self.corpus.len() as u64,
            findings: (self.tracker.findings.len() - self.tracker.findings.unsaved()) as u64,
            edges: self.saved.edges,
            features: self.saved.features,
            regions: self.saved.regions,
            sync: self.mailbox.as_ref().map(|mailbox| mailbox.mail().counts.clone()),
            ..self.status.clone()
        };
        let written = self.folder.write_status(&status).and(self.history.record(&status));
        self.mailbox.iter().for_each(|mailbox| mailbox.mail().status = Some(status.clone()));
        self.pass_on_news();
        self.tell(CampaignEvent::Status(Box::new(status)));
        findings.and(corpus).and(written)
    }

    fn note_outage(&mut self, saved: Result<()>) {
        match (saved, self.outage) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => {
                self.outage = None;
                self.tell(CampaignEvent::Note(
                    "the work folder can be written again, and has caught up".into(),
                ));
            }
            (Err(error), None) => {
                self.outage = Some(Instant::now());
                self.tell(CampaignEvent::Note(format!(
                    "warning: {error:#}. Fuzzing goes on for {} minutes, with what is new held in memory",
                    MAX_OUTAGE.as_secs() / 60
                )));
            }
            (Err(_), Some(since)) if since.elapsed() >= MAX_OUTAGE => self.tell(CampaignEvent::Unwritable),
            (Err(_), Some(_)) => {}
        }
    }
}
