//! The thread that writes the work folder, so that a slow disk never holds up the broker.

use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use libafl_kraken::launcher::Failure;

use super::News;
use super::symboliser::Symboliser;
use crate::corpus::CorpusFiles;
use crate::folder::{Findings, Folder, Recorded, Status};
use crate::settings::Settings;
use crate::survey::Survey;

/// Something to write.
#[derive(Debug)]
pub(super) enum Entry {
    Input(u32, Vec<u8>),
    Failure(Failure),
    Note(String),
    /// Writes all that came before it first, so no status claims what a kill would lose.
    Status(Box<Status>),
}

/// News reaches the user through here, once it is on disk.
#[derive(Debug)]
pub(super) struct Scribe {
    entries: Sender<Entry>,
    news: Receiver<News>,
    thread: JoinHandle<Result<Symboliser>>,
}

struct Desk {
    folder: Folder,
    corpus: CorpusFiles,
    findings: Findings,
    symboliser: Symboliser,
    survey: Survey,
}

impl Scribe {
    pub(super) fn start(folder: Folder, settings: &Settings, survey: Survey) -> Result<Self> {
        let ((entries, inbox), (outbox, news)) = (channel(), channel());
        let mut desk = Desk {
            corpus: CorpusFiles::new(folder.corpus(), folder.drafts())?,
            findings: Findings::new(folder.clone())?,
            symboliser: Symboliser::start(folder.clone(), settings),
            folder,
            survey,
        };
        let thread = thread::spawn(move || {
            for entry in inbox {
                if let Some(news) = desk.write(entry)? {
                    _ = outbox.send(news);
                }
            }
            desk.corpus.flush().map(|()| desk.symboliser)
        });
        Ok(Self { entries, news, thread })
    }

    pub(super) fn send(&self, entry: Entry) {
        // If the thread has failed, `finish` says why.
        _ = self.entries.send(entry);
    }

    pub(super) fn news(&self) -> impl Iterator<Item = News> {
        self.news.try_iter()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written.
    pub(super) fn finish(self, interrupted: &AtomicBool, tell: &mut dyn FnMut(News)) -> Result<()> {
        drop(self.entries);
        self.news.iter().for_each(tell);
        self.thread
            .join()
            .map_err(|_| anyhow!("the thread that writes the work folder panicked"))??
            .finish(interrupted);
        Ok(())
    }
}

impl Desk {
    fn write(&mut self, entry: Entry) -> Result<Option<News>> {
        Ok(match entry {
            Entry::Input(serial, input) => {
                self.corpus.put(serial, input);
                None
            }
            Entry::Failure(failure) => {
                let Some(Recorded { kind, path }) =
                    self.findings.record(&failure, self.survey.harness_caller)?
                else {
                    return Ok(None);
                };
                self.folder.log(&format!("new finding: {}", path.display()))?;
                self.symboliser.enqueue(kind.clone(), path.clone());
                Some(News::Finding { kind, path })
            }
            Entry::Note(note) => {
                self.folder.log(&note)?;
                Some(News::Note(note))
            }
            Entry::Status(mut status) => {
                self.corpus.flush()?;
                self.findings.flush()?;
                (status.corpus, status.findings) = (self.corpus.len() as u64, self.findings.len() as u64);
                self.folder.write_status(&status)?;
                Some(News::Status(status))
            }
        })
    }
}
