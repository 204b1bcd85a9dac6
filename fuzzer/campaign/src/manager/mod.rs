//! Runs a campaign: the launcher in the calling thread, and everything slow in others.

mod scribe;
mod statistics;
mod symboliser;

use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::{self, Launcher, Plan, Report};
use scribe::{Entry, Scribe};
use statistics::Statistics;

use crate::folder::{Folder, Status};
use crate::sanitizers::{Reports, configure};
use crate::seeds;
use crate::settings::{Briefing, Parallelism, Settings};
use crate::survey::Survey;

/// How often the corpus and the status are written.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

/// What a campaign has to tell its user as it goes.
#[derive(Debug)]
pub enum News {
    /// The counts, of which everything is on disk.
    Status(Box<Status>),
    /// A line for the user. It may hold text from the target.
    Note(String),
    /// A failure that the folder did not have before.
    Finding {
        /// Such as `heap-buffer-overflow`.
        kind: String,
        /// Its folder.
        path: std::path::PathBuf,
    },
}

/// What signal handlers ask of a campaign.
#[derive(Debug, Default)]
pub struct Requests {
    /// Save everything and end.
    pub stop: Arc<AtomicBool>,
    /// Suspend the manager and the workers.
    pub suspend: Arc<AtomicBool>,
}

/// Fuzzes until `settings` or `requests` says to stop. All is saved when it returns, even with an error.
pub fn run(
    settings: &Settings,
    survey: Survey,
    seeds: Vec<Vec<u8>>,
    requests: &Requests,
    tell: &mut dyn FnMut(News),
) -> Result<()> {
    let (folder, _lease) = Folder::acquire(&settings.folder)?;
    let mut warn = |warning: String| tell(News::Note(format!("warning: {warning}")));
    let earlier = folder.status().unwrap_or_else(|error| {
        warn(format!("{error:#}; the counts start again from 0"));
        Status::default()
    });
    if !earlier.target.is_empty() && earlier.target != settings.target.to_string_lossy() {
        warn(format!("this folder's corpus and findings are from another target, {}", earlier.target));
    }
    let plan = plan(settings, &folder, seeds, &mut warn)?;
    let scribe = Scribe::start(folder, settings, survey)?;
    let (target, seed) = (settings.target.display(), plan.seed);
    let Survey { edges, regions, .. } = survey;
    scribe.send(Entry::Note(format!("fuzzing {target}: {edges} edges, {regions} regions, --seed {seed}")));
    if regions == 0 {
        scribe.send(Entry::Note("the target has no regions, so only edges guide the workers".into()));
    }

    let statistics = Statistics::new(earlier, settings, survey);
    let fuzzed = fuzz(settings, plan, statistics, &scribe, requests, tell);
    let saved = scribe.finish(&requests.stop, tell);
    fuzzed.and(saved)
}

fn plan(
    settings: &Settings,
    folder: &Folder,
    mut seeds: Vec<Vec<u8>>,
    warn: &mut dyn FnMut(String),
) -> Result<Plan> {
    // The corpus is measured again, so it does not matter if the target has been rebuilt.
    seeds.extend(seeds::read_all(&folder.corpus(), warn).context("cannot read the corpus")?);
    let max_len = seeds::arrange(&mut seeds, settings.max_len, warn);
    let seed = settings.seed.unwrap_or_else(|| RandomState::new().hash_one(0) % (1 << 32));
    let briefing = Briefing {
        selection: settings.selection,
        limits: settings.limits,
        max_len,
        seed,
        repeatable: settings.seed.is_some() && settings.cap == 1,
        dictionary: settings.dictionary.clone(),
        seeds: seeds.iter().map(Vec::as_slice).collect(),
    };
    let target = settings.target.clone();
    Ok(Plan {
        command: Box::new(move || {
            let mut command = Command::new(&target);
            configure(&mut command, Reports::Raw);
            command
        }),
        briefing: postcard::to_allocvec(&briefing)?,
        policy: match settings.parallelism {
            Parallelism::Adaptive => Box::new(launcher::Adaptive::new(settings.cap)),
            Parallelism::Paper => Box::new(launcher::Paper::new(settings.cap)),
            Parallelism::Fixed => Box::new(launcher::Fixed::new(settings.cap)),
        },
        runs: settings.runs,
        seed,
    })
}

fn fuzz(
    settings: &Settings,
    plan: Plan,
    mut statistics: Statistics,
    scribe: &Scribe,
    requests: &Requests,
    tell: &mut dyn FnMut(News),
) -> Result<()> {
    let mut launcher = Launcher::<BytesInput>::start(plan).context("cannot start the workers")?;
    let (started, mut saved, mut fatal, mut found) = (Instant::now(), Instant::now(), None, false);
    while !launcher.is_finished() {
        for report in launcher.poll().context("cannot keep the workers running")? {
            match report {
                Report::Input { serial, input } => scribe.send(Entry::Input(serial, input.into())),
                Report::Failure(failure) => scribe.send(Entry::Failure(failure)),
                Report::Resized { from, decision } => {
                    scribe.send(Entry::Note(format!(
                        "workers {from} -> {}: {}",
                        decision.workers, decision.reason
                    )));
                }
                Report::Fatal(output) => fatal = fatal.or(Some(explain(&output))),
            }
        }
        if saved.elapsed() >= SAVE_INTERVAL {
            saved = Instant::now();
            scribe.send(Entry::Status(Box::new(statistics.update(&launcher))));
        }
        for news in scribe.news() {
            found |= matches!(news, News::Finding { .. });
            tell(news);
        }
        if requests.suspend.swap(false, Relaxed) {
            launcher.suspend();
        }
        let is_over =
            settings.time.is_some_and(|time| started.elapsed() >= time) || found && settings.stop_on_finding;
        if is_over || requests.stop.load(Relaxed) || fatal.is_some() || scribe.has_failed() {
            launcher.stop();
        }
    }
    scribe.send(Entry::Status(Box::new(statistics.update(&launcher))));
    if launcher.totals().executions == 0 && !requests.stop.load(Relaxed) {
        fatal.get_or_insert_with(|| anyhow!("the time ran out before the target had initialised itself"));
    }
    fatal.map_or(Ok(()), Err)
}

/// Puts the reason, which a worker prints last, before the rest of its output.
fn explain(output: &str) -> anyhow::Error {
    match output.trim().rsplit_once('\n') {
        Some((printed, reason)) => anyhow!("{reason}. It printed:\n{}", printed.trim_end()),
        None => anyhow!("{}", output.trim()),
    }
}
