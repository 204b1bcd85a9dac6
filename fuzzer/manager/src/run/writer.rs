//! The thread that writes the work folder, so that a slow or full disk never holds up the broker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kraken_targets::conditions::Conditions;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::corpus::{CorpusFiles, name_of};
use kraken_targets::replay::Replayer;
use kraken_triage::dedup::Deduplicator;
use kraken_triage::events::CampaignEvent;
use kraken_triage::exclusion::Exclusion;
use kraken_triage::jobs::{TriageJob, TriageResult};
use kraken_triage::threads::TriageThreads;
use kraken_triage::tracker::{CrashTracker, Run};
use kraken_workdir::{
    Finding, Fingerprint, HistoryWriter, InboxFile, SavedProgress, SeedOrder, Status, WorkDir,
};
use libafl_kraken::launcher::failure::Failure;

use super::Mailbox;
use super::settings::Settings;
use crate::warnings;

/// How long seeds are copied for at a time, so that new inputs and findings get written in between.
const SEED_TIME: Duration = Duration::from_millis(350);
/// The campaign ends once the folder could not be written for this long.
const MAX_OUTAGE: Duration = Duration::from_secs(300);

/// What the writer thread is asked to do.
#[derive(Debug)]
pub(super) enum WriteRequest {
    /// Add an input to the corpus, in the place of any that has the same serial number. One that
    /// `is_borrowed` from another build's folder is not written again.
    Input { serial: u32, input: Vec<u8>, is_seed: bool, is_import: bool, is_borrowed: bool },
    /// Take the input that has this serial number out of the corpus.
    Retire(u32),
    /// Take these files out of the inbox, once all that came of them is on disk.
    InboxRun(Vec<InboxFile>),
    /// Triage a worker's failure.
    Failure(Failure),
    /// Save what a triage thread has found out.
    TriageResult(TriageJob, Box<Finding>, TriageResult),
    /// Log an event, and pass it on to the user.
    CampaignEvent(CampaignEvent),
    /// Write the status. All that came before it is written first, so no status claims what a kill would lose.
    Status(Box<Status>),
    /// Record that so many of the seeds have been run.
    SeedsRun(Arc<SeedOrder>, usize),
    /// Record which work has been done on each input.
    Progress(SavedProgress),
    /// Save an input that was cut short.
    SlowInput(Vec<u8>),
    /// Tell the user if the target is refused a write, since its inputs have no effect.
    LookForRefusal,
    /// Finish triage, write all that is left, and end the thread.
    Close,
}

/// The main loop's handle on the writer thread. Events reach the user through it, once they are on disk.
#[derive(Debug)]
pub(super) struct WriterHandle {
    requests: Sender<WriteRequest>,
    events: Receiver<CampaignEvent>,
    /// The files that have left the inbox.
    pub gone_from_inbox: Receiver<InboxFile>,
    thread: JoinHandle<Result<()>>,
}

/// The state of the writer thread.
struct Writer {
    folder: WorkDir,
    corpus: CorpusFiles,
    tracker: CrashTracker,
    triage: TriageThreads,
    replayer: Replayer,
    history: HistoryWriter,
    event_sender: Sender<CampaignEvent>,
    interrupted: Arc<AtomicBool>,
    mailbox: Option<Arc<Mailbox>>,
    /// The latest status from the main loop.
    status: Status,
    /// The latest status whose coverage was all on disk.
    saved_status: Status,
    /// Since when the folder could not be written.
    failing_since: Option<Instant>,
    has_warned_of_time: bool,
    /// The files of the inbox that have been run, and where to send each once it has left.
    inbox_run: Vec<InboxFile>,
    left_inbox: Sender<InboxFile>,
}

impl WriterHandle {
    /// Starts the thread. `status` holds until the main loop sends its first.
    pub(super) fn start(
        folder: WorkDir,
        settings: &Settings,
        info: TargetInfo,
        status: Status,
        interrupted: Arc<AtomicBool>,
        mailbox: Option<Arc<Mailbox>>,
        exclusion: &Arc<Exclusion>,
    ) -> Result<Self> {
        let (requests, receiver) = channel();
        let (event_sender, events) = channel();
        let (left_inbox, gone_from_inbox) = channel();
        let results = Sender::clone(&requests);
        let replayer = settings.replayer.clone();
        let conditions = Conditions::of(&replayer);
        // If the folder cannot be written, writing the status says so.
        _ = folder.write_conditions(&conditions);
        let triage = TriageThreads::start(
            &replayer,
            info.harness_caller,
            &conditions,
            settings.base.as_ref(),
            exclusion,
            move |job, finding, result| {
                _ = results.send(WriteRequest::TriageResult(job, Box::new(finding), result));
            },
        );
        let deduplicator = Deduplicator::new(&settings.replayer.target, info.harness_caller);
        let run = Run {
            build: &settings.replayer.target.build,
            conditions: &conditions,
            has_several_workers: settings.options.cap > 1,
            has_base: settings.options.base.is_some(),
        };
        let mut writer = Writer {
            corpus: CorpusFiles::new(folder.corpus(), folder.atomic_writer())?,
            triage,
            replayer,
            tracker: CrashTracker::open(&folder, run, deduplicator)?,
            history: HistoryWriter::resume(folder.clone(), &status),
            folder,
            event_sender,
            interrupted,
            mailbox,
            saved_status: status.clone(),
            status,
            failing_since: None,
            has_warned_of_time: false,
            inbox_run: Vec::new(),
            left_inbox,
        };
        writer.adopt_shared_states();
        Ok(Self { requests, events, gone_from_inbox, thread: thread::spawn(move || writer.run(&receiver)) })
    }

    /// Queues a request. It never waits.
    pub(super) fn send(&self, request: WriteRequest) {
        // If the thread has panicked, `finish` says so.
        _ = self.requests.send(request);
    }

    /// Logs a line, and passes it on to the user.
    pub(super) fn note(&self, note: String) {
        self.send(WriteRequest::CampaignEvent(CampaignEvent::Note(note)));
    }

    /// Takes the events that are ready for the user.
    pub(super) fn events(&self) -> impl Iterator<Item = CampaignEvent> {
        self.events.try_iter()
    }

    /// Whether the thread has ended, which before [`Self::finish`] it does only by a panic.
    pub(super) fn has_panicked(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written.
    pub(super) fn finish(self, on_event: &mut dyn FnMut(CampaignEvent)) -> Result<()> {
        self.send(WriteRequest::Close);
        self.events.iter().for_each(|event| event.deliver(on_event));
        self.thread.join().map_err(|_| anyhow!("the thread that writes the work folder panicked"))?
    }
}

impl Writer {
    fn run(mut self, receiver: &Receiver<WriteRequest>) -> Result<()> {
        self.drain_tracker();
        for request in receiver.iter().take_while(|request| !matches!(request, WriteRequest::Close)) {
            self.handle(request);
        }
        let closed = Instant::now();
        while !self.tracker.is_idle() {
            for job in TriageJob::ALL {
                if closed.elapsed() >= shutdown_timeout(job, self.is_interrupted()) {
                    self.triage.cancel(job);
                }
            }
            receiver
                .recv_timeout(Duration::from_millis(5))
                .into_iter()
                .for_each(|request| self.handle(request));
        }
        while self.corpus.backlog() > 0
            && !self.is_interrupted()
            && self.corpus.flush_within(SEED_TIME).is_ok()
        {}
        let saved = self.save();
        let inputs = self.corpus.backlog();
        let findings = self.tracker.findings.unsaved();
        if saved.is_ok() && inputs > 0 {
            self.emit(CampaignEvent::Note(format!(
                "{inputs} seeds may not be in the corpus yet: name them again to resume"
            )));
        }
        saved.with_context(|| {
            format!("{inputs} inputs and {findings} findings are not saved, and the rest can be resumed")
        })
    }

    /// Runs the target under a tracer. The workers find nothing to write meanwhile, so this thread has the time for it.
    fn look_for_refusal(&self) {
        // A harness may return at once for a short one.
        let input = [b'a'; 256];
        if !self.replayer.target.shares_input_file()
            && let Some(refusal) = self.replayer.refusal(&[], &input, &|| self.is_interrupted())
        {
            self.emit(CampaignEvent::Note(format!("warning: {refusal}")));
        }
    }

    /// Takes the files that have been run out of the inbox.
    fn empty_inbox(&mut self) {
        let mut files = std::mem::take(&mut self.inbox_run);
        files.retain(|file| self.folder.remove_from_inbox(file));
        if !files.is_empty() {
            self.emit(CampaignEvent::Note(format!("took {} inputs from the inbox", files.len())));
        }
        files.into_iter().for_each(|file| _ = self.left_inbox.send(file));
    }

    /// Takes the states of findings that the store has, once they have been read.
    fn adopt_shared_states(&mut self) {
        let shared = self.mailbox.as_ref().and_then(|mailbox| mailbox.mail().shared_findings.take());
        shared.into_iter().for_each(|findings| self.tracker.adopt_states(findings));
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    /// Adds `event` to the folder's log if it belongs there, and passes it on to the user.
    fn emit(&self, event: CampaignEvent) {
        // An error is ignored here: writing the status will fail too, and that is reported.
        match &event {
            CampaignEvent::Note(note) | CampaignEvent::Resized(note) => _ = self.folder.log(note),
            CampaignEvent::Finding(finding) => {
                _ = self.folder.log(&format!("{} {}: {}", finding.news(), finding.id, finding.title()))
            }
            CampaignEvent::Status(_)
            | CampaignEvent::Unsaved(_)
            | CampaignEvent::Unwritable
            | CampaignEvent::Incomplete(_)
            | CampaignEvent::Suspending => {}
        }
        _ = self.event_sender.send(event);
    }

    /// Passes the tracker's events to the user, and its jobs to the triage threads.
    fn drain_tracker(&mut self) {
        std::mem::take(&mut self.tracker.events).into_iter().for_each(|event| self.emit(event));
        for (job, finding) in std::mem::take(&mut self.tracker.jobs) {
            if let Err(unsent) = self.triage.send(job, finding) {
                _ = self.tracker.on_result(job, unsent.0, TriageResult::Postponed);
            }
        }
    }

    fn handle(&mut self, request: WriteRequest) {
        // The tracker's errors are ignored: it prints a failure that it cannot save, and the next run repeats a job
        // whose result is lost.
        match request {
            WriteRequest::Input { input, is_borrowed: true, .. } if !self.corpus.has(&name_of(&input)) => {}
            WriteRequest::Input { serial, input, is_seed, is_import, .. } => {
                if let Some(mailbox) = self.mailbox.as_ref().filter(|_| is_import) {
                    mailbox.sent_log().add(Fingerprint::of(&input));
                }
                if is_seed { self.corpus.put_seed(serial, input) } else { self.corpus.put(serial, input) }
            }
            WriteRequest::Retire(serial) => self.corpus.retire(serial),
            WriteRequest::InboxRun(files) => self.inbox_run.extend(files),
            WriteRequest::Failure(failure) => _ = self.tracker.on_failure(failure),
            WriteRequest::TriageResult(job, finding, result) => {
                _ = self.tracker.on_result(job, *finding, result)
            }
            WriteRequest::CampaignEvent(event) => self.emit(event),
            WriteRequest::Status(status) => {
                self.status = *status;
                let saved = self.save();
                self.report_outage(saved);
                self.report_lost_time();
            }
            WriteRequest::SeedsRun(order, done) => order.save(&self.folder, done),
            WriteRequest::Progress(progress) => progress.save(&self.folder),
            WriteRequest::SlowInput(input) => _ = self.folder.write_slow_input(&input),
            WriteRequest::LookForRefusal => self.look_for_refusal(),
            WriteRequest::Close => {}
        }
        self.drain_tracker();
    }

    /// Writes all that it can, and gives the first error.
    fn save(&mut self) -> Result<()> {
        self.adopt_shared_states();
        let findings = self.tracker.flush();
        self.mailbox.iter().for_each(|mailbox| mailbox.sent_log().flush());
        let corpus = self.corpus.flush_within(if self.is_interrupted() { SEED_TIME / 4 } else { SEED_TIME });
        if findings.is_ok() && corpus.is_ok() {
            self.empty_inbox();
        }
        if self.corpus.backlog() == 0 {
            self.saved_status = self.status.clone();
        }
        let status = Status {
            corpus: self.corpus.len() as u64,
            findings: self.tracker.findings.announced() as u64,
            edges: self.saved_status.edges,
            features: self.saved_status.features,
            regions: self.saved_status.regions,
            sync: self.mailbox.as_ref().map(|mailbox| mailbox.mail().counts.clone()),
            ..self.status.clone()
        };
        let written = self.folder.write_status(&status).and(self.history.write(&status));
        self.mailbox.iter().for_each(|mailbox| mailbox.mail().status = Some(status.clone()));
        self.drain_tracker();
        self.emit(CampaignEvent::Status(Box::new(status)));
        findings.and(corpus).and(written)
    }

    /// Warns once if much of the time is lost.
    fn report_lost_time(&mut self) {
        let worst = || {
            let announced = self.tracker.findings.iter().filter(|finding| !finding.details.is_held);
            announced.max_by_key(|finding| finding.details.hits).map(|finding| finding.id.clone())
        };
        if !self.has_warned_of_time
            && let Some(warning) = warnings::time_lost(&self.status.time_use, worst)
        {
            self.has_warned_of_time = true;
            self.emit(CampaignEvent::Note(warning));
        }
    }

    /// Tells the user when writing begins to fail, when it works again, and when it has failed for too long.
    fn report_outage(&mut self, saved: Result<()>) {
        let event = outage_event(&saved, self.failing_since.map(|since| since.elapsed()));
        self.failing_since = saved.is_err().then(|| self.failing_since.unwrap_or_else(Instant::now));
        event.into_iter().for_each(|event| self.emit(event));
    }
}

/// How long the end of a campaign waits for jobs like `job`.
fn shutdown_timeout(job: TriageJob, is_interrupted: bool) -> Duration {
    match job {
        _ if is_interrupted => Duration::from_millis(200),
        TriageJob::Minimise => Duration::from_secs(3),
        _ => Duration::from_secs(10),
    }
}

/// The event for a try at saving that ended in `saved`, after the tries before it have failed for `outage`.
fn outage_event(saved: &Result<()>, outage: Option<Duration>) -> Option<CampaignEvent> {
    match (saved, outage) {
        (Ok(()), None) => None,
        (Ok(()), Some(_)) => {
            Some(CampaignEvent::Note("the work folder can be written again, and has caught up".into()))
        }
        (Err(error), None) => Some(CampaignEvent::Note(format!(
            "warning: {error:#}. Fuzzing goes on for {} minutes, with what is new held in memory",
            MAX_OUTAGE.as_secs() / 60
        ))),
        (Err(_), Some(outage)) => (outage >= MAX_OUTAGE).then_some(CampaignEvent::Unwritable),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_reported_at_its_start_and_its_end_and_a_long_one_ends_the_campaign() {
        for (is_saved, outage, expected) in [
            (true, None, "None"),
            (false, None, "warning: disk full. Fuzzing goes on for 5 minutes"),
            (false, Some(MAX_OUTAGE / 2), "None"),
            (false, Some(MAX_OUTAGE), "Unwritable"),
            (true, Some(MAX_OUTAGE), "has caught up"),
        ] {
            let saved = if is_saved { Ok(()) } else { Err(anyhow!("disk full")) };
            let event = format!("{:?}", outage_event(&saved, outage));
            assert!(event.contains(expected), "{is_saved}, {outage:?}: {event}");
        }
    }
}
