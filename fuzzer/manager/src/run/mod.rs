//! Runs a campaign: the launcher in the calling thread, and everything slow in others.

mod peers;
pub mod settings;
mod statistics;
mod writer;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kraken_campaign::config::modes::random_seed;
use kraken_campaign::config::worker_config::{Briefing, Front, launch};
use kraken_campaign::inputs::seeds;
use kraken_campaign::target::info::Survey;
use kraken_campaign::target::{Kind, Reports};
use kraken_os::signals::SignalFlags;
use libafl_kraken::launcher::manager::LaunchPlan;
use libafl_kraken::launcher::manager::events::LauncherEvent;
use libafl_kraken::launcher::messages::InputOrigin;
use log::warn;
use peers::Courier;
pub use peers::{Mail, Mailbox, Peers};
use settings::Settings;
use statistics::Statistics;
use writer::{Entry, Scribe};

use crate::events::News;
use crate::workdir::{Folder, Status};

/// How often the corpus and the status are written.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

/// Fuzzes until `settings` or `requests` says to stop. All is saved when it returns, even with an error.
pub fn run(
    settings: &Settings,
    survey: Survey,
    seeds: Vec<Vec<u8>>,
    mut peers: Option<&mut dyn Peers>,
    requests: &SignalFlags,
    tell: &mut dyn FnMut(News),
) -> Result<()> {
    let (folder, _lease) = Folder::acquire(&settings.folder)?;
    let earlier = folder.status()?;
    if !earlier.target.is_empty() && earlier.target != settings.target.file.to_string_lossy() {
        warn!("this folder's corpus and findings are from another target, {}", earlier.target);
    }
    let mailbox = peers.as_mut().map(|peers| peers.join(&folder, &earlier)).transpose()?;
    let longest_import = mailbox.as_ref().map_or(0, |mailbox| mailbox.mail().longest_import());
    let (plan, max_len) = plan(settings, survey, &folder, seeds, longest_import)?;
    let is_rebuilt =
        earlier.target == settings.target.file.to_string_lossy() && earlier.build != settings.target.build;
    let statistics = Statistics::new(earlier, settings, survey);
    requests.is_idle.store(false, Relaxed);
    let (status, interrupted) = (statistics.base.clone(), Arc::clone(&requests.stop));
    let scribe = Scribe::start(folder.clone(), settings, survey, status, interrupted, mailbox.clone())?;
    let (target, seed) = (settings.target.file.display(), plan.seed);
    let Survey { edges, regions, .. } = survey;
    scribe.note(format!("fuzzing {target}: {edges} edges, {regions} regions, --seed {seed}"));
    if is_rebuilt {
        scribe.note("the target has been rebuilt, so its coverage is counted afresh".into());
    }
    if regions == 0 {
        scribe.note("the target has no regions, so only edges guide the workers".into());
    }

    let courier = mailbox.clone().map(|mailbox| Courier::new(mailbox, regions, max_len));
    let fuzzed = fuzz(settings, plan, statistics, &scribe, courier, requests, tell);
    let saved = scribe.finish(tell);
    if let Some((peers, mailbox)) = peers.zip(mailbox) {
        leave(peers, &mailbox, &folder, tell);
    }
    fuzzed.and(saved)
}

/// The scribe has gone by now, so this writes what is left to say.
fn leave(peers: &mut dyn Peers, mailbox: &Mailbox, folder: &Folder, tell: &mut dyn FnMut(News)) {
    let sent = peers.leave();
    let Mail { notes, status, counts, .. } = std::mem::take(&mut *mailbox.mail());
    for note in notes {
        _ = folder.log(&note);
        tell(News::Note(note));
    }
    if let Some(status) = status.map(|status| Status { sync: Some(counts), ..status }) {
        _ = folder.write_status(&status);
        tell(News::Status(Box::new(status)));
    }
    if let Err(error) = sent {
        _ = folder.log(&format!("{error:#}"));
        tell(News::Unsent(error));
    }
}

/// Also returns the length of the longest input.
fn plan(
    settings: &Settings,
    survey: Survey,
    folder: &Folder,
    mut seeds: Vec<Vec<u8>>,
    longest_import: usize,
) -> Result<(LaunchPlan, usize)> {
    // The corpus is measured again, so it does not matter if the target has been rebuilt.
    seeds.extend(seeds::read_all(&folder.corpus()).context("cannot read the corpus")?);
    // A custom mutator may fill all the room that it is given.
    let usual = if survey.mutates { seeds::LIBFUZZER_MAX_LEN } else { seeds::DEFAULT_MAX_LEN };
    let max_len = seeds::fit(&mut seeds, settings.max_len, usual.max(longest_import));
    seeds::arrange(&mut seeds);
    let target = settings.target.clone();
    let briefing = Briefing {
        front: match target.kind {
            Kind::Harness => Front::Harness,
            Kind::Program => Front::Program {
                target: target.clone(),
                scratch: std::path::absolute(folder.scratch())?.into(),
            },
        },
        selection: settings.selection,
        limits: settings.limits,
        checks: settings.checks,
        max_len,
        only_ascii: settings.only_ascii,
        seed: settings.seed.unwrap_or_else(random_seed),
        repeatable: settings.seed.is_some() && settings.cap == 1,
        dictionary: settings.dictionary.clone(),
        seeds: seeds.iter().map(Vec::as_slice).collect(),
    };
    let command = move || match target.kind {
        Kind::Harness => target.command(Reports::Raw, None),
        // This very program, even if its file has been replaced since.
        Kind::Program => {
            let mut command = Command::new("/proc/self/exe");
            command.arg0("kraken");
            command
        }
    };
    Ok((briefing.plan(command, settings.parallelism, settings.cap, settings.runs)?, max_len))
}

fn fuzz(
    settings: &Settings,
    plan: LaunchPlan,
    mut statistics: Statistics,
    scribe: &Scribe,
    mut courier: Option<Courier>,
    requests: &SignalFlags,
    tell: &mut dyn FnMut(News),
) -> Result<()> {
    let mut launcher = launch(plan)?;
    let (started, mut saved, mut fatal, mut is_over) = (Instant::now(), Instant::now(), None, false);
    while !launcher.is_finished() {
        if let Some(courier) = &mut courier {
            courier.deliver(&mut launcher).into_iter().for_each(|note| scribe.note(note));
        }
        for report in launcher.poll().context("cannot keep the workers running")? {
            match report {
                LauncherEvent::Input { serial, input, origin, .. } => {
                    let is_import = courier.as_mut().is_some_and(|courier| courier.is_import(serial, origin));
                    let is_seed = origin == InputOrigin::Seed;
                    scribe.send(Entry::Input { serial, input: input.into(), is_seed, is_import })
                }
                LauncherEvent::Failure(failure) => scribe.send(Entry::Failure(failure)),
                LauncherEvent::Slow { .. } => {}
                LauncherEvent::Warning(warning) => scribe.note(format!("warning: {warning}")),
                LauncherEvent::Resized { from, decision } => {
                    let text = format!("workers {from} -> {}: {}", decision.workers, decision.reason);
                    scribe.send(Entry::News(News::Resized(text)));
                }
                LauncherEvent::Fatal(output) => fatal = fatal.or(Some(explain(&output))),
            }
        }
        if saved.elapsed() >= SAVE_INTERVAL {
            saved = Instant::now();
            scribe.send(Entry::Status(Box::new(statistics.update(&launcher))));
        }
        for news in scribe.news() {
            is_over |= match news {
                News::Finding(_) | News::Unsaved(_) => settings.stop_on_finding,
                News::Unwritable => true,
                _ => false,
            };
            tell(news);
        }
        launcher.handle_pauses(requests, || tell(News::Suspending));
        is_over |= settings.time.is_some_and(|time| started.elapsed() >= time);
        if is_over || requests.stop.load(Relaxed) || fatal.is_some() || scribe.has_panicked() {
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
