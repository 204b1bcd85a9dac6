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
use kraken_campaign::config::worker_config::{Mode, WorkerConfig, launch};
use kraken_campaign::inputs::seeds;
use kraken_campaign::target::info::TargetInfo;
use kraken_campaign::target::{Kind, ReportStyle};
use kraken_os::signals::SignalFlags;
use libafl_kraken::launcher::manager::LaunchPlan;
use libafl_kraken::launcher::manager::events::LauncherEvent;
use libafl_kraken::launcher::messages::InputOrigin;
use log::{debug, warn};
use peers::SyncBridge;
pub use peers::{Mail, Mailbox, Peers};
use settings::Settings;
use statistics::Statistics;
use writer::{WriteRequest, WriterHandle};

use crate::events::CampaignEvent;
use crate::workdir::{Status, WorkDir};

/// How often the corpus and the status are written.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

/// Fuzzes until `settings` or `signals` says to stop. Everything is saved when it returns, even with an error.
pub fn run(
    settings: &Settings,
    info: TargetInfo,
    seeds: Vec<Vec<u8>>,
    mut peers: Option<&mut dyn Peers>,
    signals: &SignalFlags,
    on_event: &mut dyn FnMut(CampaignEvent),
) -> Result<()> {
    let (folder, _lock) = WorkDir::acquire(&settings.folder)?;
    let earlier = folder.status()?;
    if !earlier.target.is_empty() && earlier.target != settings.target.file.to_string_lossy() {
        warn!("this folder's corpus and findings are from another target, {}", earlier.target);
    }
    debug!(
        "earlier runs took {:.0} s and {} executions, and left {} inputs",
        earlier.seconds, earlier.executions, earlier.corpus
    );
    let mailbox = peers.as_mut().map(|peers| peers.join(&folder, &earlier)).transpose()?;
    let longest_import = mailbox.as_ref().map_or(0, |mailbox| mailbox.mail().longest_import());
    let (plan, max_len) = launch_plan(settings, info, &folder, seeds, longest_import)?;
    let is_rebuilt =
        earlier.target == settings.target.file.to_string_lossy() && earlier.build != settings.target.build;
    let statistics = Statistics::new(earlier, settings, info);
    signals.is_idle.store(false, Relaxed);
    let status = statistics.base.clone();
    let interrupted = Arc::clone(&signals.stop);
    let writer = WriterHandle::start(folder.clone(), settings, info, status, interrupted, mailbox.clone())?;
    let target = settings.target.file.display();
    let seed = plan.seed;
    let TargetInfo { edges, regions, .. } = info;
    writer.note(format!("fuzzing {target}: {edges} edges, {regions} regions, --seed {seed}"));
    if is_rebuilt {
        writer.note("the target has been rebuilt, so its coverage is counted afresh".into());
    }
    if regions == 0 {
        writer.note("the target has no regions, so only edges guide the workers".into());
    }

    let bridge = mailbox.clone().map(|mailbox| SyncBridge::new(mailbox, regions, max_len));
    let fuzz_result = fuzz(settings, plan, statistics, &writer, bridge, signals, on_event);
    let saved = writer.finish(on_event);
    if let Some((peers, mailbox)) = peers.zip(mailbox) {
        leave_peers(peers, &mailbox, &folder, on_event);
    }
    fuzz_result.and(saved)
}

/// Ends the sync. The writer thread has ended by then, so this writes the last notes and status itself.
fn leave_peers(
    peers: &mut dyn Peers,
    mailbox: &Mailbox,
    folder: &WorkDir,
    on_event: &mut dyn FnMut(CampaignEvent),
) {
    let sent = peers.leave();
    let Mail { notes, status, counts, .. } = std::mem::take(&mut *mailbox.mail());
    for note in notes {
        _ = folder.log(&note);
        on_event(CampaignEvent::Note(note));
    }
    if let Some(status) = status.map(|status| Status { sync: Some(counts), ..status }) {
        _ = folder.write_status(&status);
        on_event(CampaignEvent::Status(Box::new(status)));
    }
    if let Err(error) = sent {
        _ = folder.log(&format!("{error:#}"));
        on_event(CampaignEvent::Unsent(error));
    }
}

/// Plans the workers, which start from `seeds` and the folder's corpus. It also returns the limit on an input's
/// length.
fn launch_plan(
    settings: &Settings,
    info: TargetInfo,
    folder: &WorkDir,
    mut seeds: Vec<Vec<u8>>,
    longest_import: usize,
) -> Result<(LaunchPlan, usize)> {
    // The corpus is measured again, so it does not matter if the target has been rebuilt.
    seeds.extend(seeds::read_all(&folder.corpus()).context("cannot read the corpus")?);
    // A custom mutator may fill all the room that it is given.
    let default_max_len = if info.mutates { seeds::LIBFUZZER_MAX_LEN } else { seeds::DEFAULT_MAX_LEN };
    let max_len = seeds::fit(&mut seeds, settings.max_len, default_max_len.max(longest_import));
    seeds::arrange(&mut seeds);
    let target = settings.target.clone();
    let config = WorkerConfig {
        mode: match target.kind {
            Kind::Harness => Mode::Harness,
            Kind::Program => Mode::Program {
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
        Kind::Harness => target.command(ReportStyle::Raw, None),
        // A program's worker is `kraken` itself. This path works even if its file has been replaced.
        Kind::Program => {
            let mut command = Command::new("/proc/self/exe");
            command.arg0("kraken");
            command
        }
    };
    Ok((config.plan(command, settings.parallelism, settings.cap, settings.runs)?, max_len))
}

/// The main loop. It polls the launcher, and passes what the workers find to the writer thread.
fn fuzz(
    settings: &Settings,
    plan: LaunchPlan,
    mut statistics: Statistics,
    writer: &WriterHandle,
    mut bridge: Option<SyncBridge>,
    signals: &SignalFlags,
    on_event: &mut dyn FnMut(CampaignEvent),
) -> Result<()> {
    let mut launcher = launch(plan)?;
    let started = Instant::now();
    let mut last_save = Instant::now();
    let mut fatal = None;
    let mut must_stop = false;
    while !launcher.is_finished() {
        if let Some(bridge) = &mut bridge {
            bridge.deliver(&mut launcher).into_iter().for_each(|note| writer.note(note));
        }
        for event in launcher.poll().context("cannot keep the workers running")? {
            match event {
                LauncherEvent::Input { serial, input, origin, .. } => {
                    let is_import = bridge.as_mut().is_some_and(|bridge| bridge.is_import(serial, origin));
                    let is_seed = origin == InputOrigin::Seed;
                    writer.send(WriteRequest::Input { serial, input: input.into(), is_seed, is_import })
                }
                LauncherEvent::Failure(failure) => writer.send(WriteRequest::Failure(failure)),
                LauncherEvent::Slow { .. } => {}
                LauncherEvent::Warning(warning) => writer.note(format!("warning: {warning}")),
                LauncherEvent::Resized { from, decision } => {
                    let text = format!("workers {from} -> {}: {}", decision.workers, decision.reason);
                    writer.send(WriteRequest::CampaignEvent(CampaignEvent::Resized(text)));
                }
                LauncherEvent::Fatal(output) => fatal = fatal.or(Some(fatal_error(&output))),
            }
        }
        if last_save.elapsed() >= SAVE_INTERVAL {
            last_save = Instant::now();
            writer.send(WriteRequest::Status(Box::new(statistics.update(&launcher))));
        }
        for event in writer.events() {
            must_stop |= match event {
                CampaignEvent::Finding(_) | CampaignEvent::Unsaved(_) => settings.stop_on_finding,
                CampaignEvent::Unwritable => true,
                _ => false,
            };
            on_event(event);
        }
        launcher.handle_pauses(signals, || on_event(CampaignEvent::Suspending));
        must_stop |= settings.time.is_some_and(|time| started.elapsed() >= time);
        if must_stop || signals.stop.load(Relaxed) || fatal.is_some() || writer.has_panicked() {
            launcher.stop();
        }
    }
    writer.send(WriteRequest::Status(Box::new(statistics.update(&launcher))));
    if launcher.totals().executions == 0 && !signals.stop.load(Relaxed) {
        fatal.get_or_insert_with(|| anyhow!("the time ran out before the target had initialised itself"));
    }
    fatal.map_or(Ok(()), Err)
}

/// Makes an error of a worker's last `output`. The reason, which the worker prints last, comes first.
fn fatal_error(output: &str) -> anyhow::Error {
    match output.trim().rsplit_once('\n') {
        Some((printed, reason)) => anyhow!("{reason}. It printed:\n{}", printed.trim_end()),
        None => anyhow!("{}", output.trim()),
    }
}
