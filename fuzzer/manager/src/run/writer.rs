//! The thread that writes the work folder, so that a slow or full disk never holds up the broker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kraken_campaign::inputs::corpus::CorpusFiles;
use kraken_campaign::target::Reports;
use kraken_campaign::target::info::Survey;
use kraken_campaign::target::replay::Replayer;
use libafl_kraken::launcher::failure::Failure;

use super::Mailbox;
use super::settings::Settings;
use crate::events::News;
use crate::triage::dedup::Grouper;
use crate::triage::replays::{Job, Ruling, Triage};
use crate::triage::tracker::Docket;
use crate::workdir::{Finding, Fingerprint, Folder, History, Status};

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
pub(super) enum Entry {
    Input {
        serial: u32,
        input: Vec<u8>,
        is_seed: bool,
        is_import: bool,
    },
    Failure(Failure),
    Ruling(Job, Box<Finding>, Ruling),
    News(News),
    /// Writes all that came before it first, so no status claims what a kill would lose.
    Status(Box<Status>),
    Close,
}

/// News reaches the user through here, once it is on disk.
#[derive(Debug)]
pub(super) struct Scribe {
    entries: Sender<Entry>,
    news: Receiver<News>,
    thread: JoinHandle<Result<()>>,
}

struct Desk {
    folder: Folder,
    corpus: CorpusFiles,
    docket: Docket,
    history: History,
    outbox: Sender<News>,
    interrupted: Arc<AtomicBool>,
    mailbox: Option<Arc<Mailbox>>,
    /// The manager's latest, and the last whose coverage was all on disk.
    status: Status,
    saved: Status,
    /// Since when the folder could not be written.
    outage: Option<Instant>,
}

impl Scribe {
    /// `status` is what holds before the first of the manager's.
    pub(super) fn start(
        folder: Folder,
        settings: &Settings,
        survey: Survey,
        status: Status,
        interrupted: Arc<AtomicBool>,
        mailbox: Option<Arc<Mailbox>>,
    ) -> Result<Self> {
        let ((entries, inbox), (outbox, news)) = (channel(), channel());
        let rulings = Sender::clone(&entries);
        let Settings { target, limits, checks, .. } = settings.clone();
        let replayer = Replayer { target, limits, checks, reports: Reports::Raw };
        let triage = Triage::start(&replayer, survey.harness_caller, move |job, finding, ruling| {
            _ = rulings.send(Entry::Ruling(job, Box::new(finding), ruling));
        });
        let grouper = Grouper::new(&settings.target, survey.harness_caller);
        let desk = Desk {
            corpus: CorpusFiles::new(folder.corpus(), folder.drafts())?,
            docket: Docket::open(&folder, triage, &settings.target.build, grouper)?,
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

    pub(super) fn send(&self, entry: Entry) {
        // If the thread has panicked, `finish` says so.
        _ = self.entries.send(entry);
    }

    /// Logs a line, and passes it on to the user.
    pub(super) fn note(&self, note: String) {
        self.send(Entry::News(News::Note(note)));
    }

    pub(super) fn news(&self) -> impl Iterator<Item = News> {
        self.news.try_iter()
    }

    pub(super) fn has_panicked(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written.
    pub(super) fn finish(self, tell: &mut dyn FnMut(News)) -> Result<()> {
        self.send(Entry::Close);
        self.news.iter().for_each(tell);
        self.thread.join().map_err(|_| anyhow!("the thread that writes the work folder panicked"))?
    }
}

impl Desk {
    fn work(mut self, inbox: &Receiver<Entry>) -> Result<()> {
        for entry in inbox.iter().take_while(|entry| !matches!(entry, Entry::Close)) {
            self.take(entry);
        }
        let closed = Instant::now();
        while self.docket.awaited != [0; 3] {
            for (job, patience) in [(Job::Judge, PATIENCE), (Job::Minimise, PATIENCE_FOR_MINIMISING)] {
                if closed.elapsed() >= if self.is_interrupted() { PATIENCE_IF_INTERRUPTED } else { patience }
                {
                    self.docket.triage.cancel(job);
                }
            }
            inbox.recv_timeout(Duration::from_millis(5)).into_iter().for_each(|entry| self.take(entry));
        }
        while self.corpus.backlog() > 0
            && !self.is_interrupted()
            && self.corpus.flush_within(SEED_TIME).is_ok()
        {}
        let saved = self.save();
        let (inputs, findings) = (self.corpus.backlog(), self.docket.findings.unsaved());
        if saved.is_ok() && inputs > 0 {
            self.tell(News::Note(format!(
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

    fn tell(&self, news: News) {
        // If the log cannot be written, nor can the status, which says so.
        match &news {
            News::Note(note) | News::Resized(note) => _ = self.folder.log(note),
            News::Finding(finding) => {
                _ = self.folder.log(&format!("new finding {}: {}", finding.id, finding.title()))
            }
            News::Status(_) | News::Unsaved(_) | News::Unwritable | News::Unsent(_) | News::Suspending => {}
        }
        _ = self.outbox.send(news);
    }

    fn pass_on_news(&mut self) {
        std::mem::take(&mut self.docket.news).into_iter().for_each(|news| self.tell(news));
    }

    fn take(&mut self, entry: Entry) {
        // A failure that is not saved has been printed, and a ruling can be made again.
        match entry {
            Entry::Input { serial, input, is_seed, is_import } => {
                if let Some(mailbox) = self.mailbox.as_ref().filter(|_| is_import) {
                    mailbox.ledger().add(Fingerprint::of(&input));
                }
                if is_seed { self.corpus.put_seed(serial, input) } else { self.corpus.put(serial, input) }
            }
            Entry::Failure(failure) => _ = self.docket.record(failure),
            Entry::Ruling(job, finding, ruling) => _ = self.docket.follow(job, *finding, ruling),
            Entry::News(news) => self.tell(news),
            Entry::Status(status) => {
                self.status = *status;
                let saved = self.save();
                self.note_outage(saved);
            }
            Entry::Close => {}
        }
        self.pass_on_news();
    }

    /// Writes all that it can, and gives the first error.
    fn save(&mut self) -> Result<()> {
        let findings = self.docket.flush();
        self.mailbox.iter().for_each(|mailbox| mailbox.ledger().flush());
        let corpus = self.corpus.flush_within(if self.is_interrupted() { SEED_TIME / 4 } else { SEED_TIME });
        if self.corpus.backlog() == 0 {
            self.saved = self.status.clone();
        }
        let status = Status {
            corpus: self.corpus.len() as u64,
            findings: (self.docket.findings.len() - self.docket.findings.unsaved()) as u64,
            edges: self.saved.edges,
            features: self.saved.features,
            regions: self.saved.regions,
            sync: self.mailbox.as_ref().map(|mailbox| mailbox.mail().counts.clone()),
            ..self.status.clone()
        };
        let written = self.folder.write_status(&status).and(self.history.record(&status));
        self.mailbox.iter().for_each(|mailbox| mailbox.mail().status = Some(status.clone()));
        self.pass_on_news();
        self.tell(News::Status(Box::new(status)));
        findings.and(corpus).and(written)
    }

    fn note_outage(&mut self, saved: Result<()>) {
        match (saved, self.outage) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => {
                self.outage = None;
                self.tell(News::Note("the work folder can be written again, and has caught up".into()));
            }
            (Err(error), None) => {
                self.outage = Some(Instant::now());
                self.tell(News::Note(format!(
                    "warning: {error:#}. Fuzzing goes on for {} minutes, with what is new held in memory",
                    MAX_OUTAGE.as_secs() / 60
                )));
            }
            (Err(_), Some(since)) if since.elapsed() >= MAX_OUTAGE => self.tell(News::Unwritable),
            (Err(_), Some(_)) => {}
        }
    }
}
