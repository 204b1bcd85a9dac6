//! Runs a campaign: the launcher in the calling thread, and everything slow in others.

mod coordinated;
mod inbox;
mod main_loop;
mod memory_guard;
mod peers;
pub mod settings;
mod statistics;
mod writer;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use coordinated::CoordinatorBridge;
pub use coordinated::CoordinatorLink;
use kraken_campaign::config::modes::random_seed;
use kraken_campaign::config::worker_config::{Mode, WorkerConfig, launch, worker_command};
use kraken_coverage::Outline;
use kraken_os::cgroup::MemoryCgroup;
use kraken_os::signals::SignalFlags;
use kraken_policy::frontier::FlowBlock;
use kraken_targets::Kind;
use kraken_targets::facts::GENERATED;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::seeds;
use kraken_targets::secrets::Secrets;
use libafl_kraken::launcher::manager::{LaunchPlan, Restart};
use log::{debug, info, warn};
use main_loop::{LoopState, MainLoop};
use memory_guard::MemoryGuard;
use peers::SyncBridge;
pub use peers::{Mail, Mailbox, Peers};
use settings::Settings;
use statistics::Statistics;
use writer::WriterHandle;

use crate::warnings;

use kraken_triage::events::CampaignEvent;
use kraken_triage::exclusion::Exclusion;
use kraken_triage::reproducer::Reproducer;
use kraken_triage::review::{Review, review};
use kraken_workdir::{Progress, SavedProgress, SeedOrder, Status, WorkDir};

/// Fuzzes until `settings` or `signals` says to stop. Everything is saved when it returns, even with an error.
pub fn run(
    settings: &Settings,
    info: TargetInfo,
    mut seeds: Vec<Vec<u8>>,
    mut peers: Option<&mut dyn Peers>,
    link: Option<&CoordinatorLink>,
    signals: &SignalFlags,
    on_event: &mut dyn FnMut(CampaignEvent),
) -> Result<()> {
    let cgroup = MemoryCgroup::of_this_process();
    let settings = &within_memory(settings, cgroup.as_ref());
    if let (None, Ok(folder)) = (link, WorkDir::open(&settings.folder)) {
        folder.refuse_if_coordinated()?;
    }
    let (folder, _lock) = WorkDir::acquire(&settings.folder)?;
    let mut earlier = folder.status()?;
    // A coordinator knows its targets by their names, and may give the folder to another build.
    if link.is_none() {
        note_change_of_target(&mut earlier, &settings.replayer.target.file.to_string_lossy());
    }
    debug!(
        "earlier runs took {:.0} s and {} executions, and left {} inputs",
        earlier.seconds, earlier.executions, earlier.corpus
    );
    let review = review_findings(settings, info, &folder)?;
    seeds.extend(review.seeds);
    let mailbox = peers.as_mut().map(|peers| peers.join(&folder, &earlier)).transpose()?;
    let longest_import = mailbox.as_ref().map_or(0, |mailbox| mailbox.mail().longest_import());
    let Outline { unreachable_edges, blocks, gaps } = Outline::of(&settings.replayer, info.edges);
    let (plan, max_len, seed_order) =
        launch_plan(settings, info, blocks, &folder, seeds, longest_import, link)?;
    let is_rebuilt = earlier.target == settings.replayer.target.file.to_string_lossy()
        && earlier.build != settings.replayer.target.build;
    let statistics = Statistics::new(earlier, settings, info, seed_order.count(), unreachable_edges);
    let exclusion = Arc::<Exclusion>::default();
    signals.is_idle.store(false, Relaxed);
    let status = statistics.base.clone();
    let interrupted = Arc::clone(&signals.stop);
    let writer = WriterHandle::start(
        folder.clone(),
        settings,
        info,
        status,
        interrupted,
        mailbox.clone(),
        &exclusion,
    )?;
    let mut notes = opening_notes(settings, info, plan.seed, is_rebuilt);
    notes.extend(warnings::about_gaps(&gaps));
    if link.is_some_and(|link| !link.assignment.is_first_start) {
        notes.clear();
    }
    notes.into_iter().chain(review.notes).for_each(|note| writer.note(note));

    let earlier = SavedProgress::read(&folder, &settings.replayer.target, &settings.focus);
    let memory_guard = cgroup.map(MemoryGuard::start);
    let bridge = mailbox.clone().map(|mailbox| SyncBridge::new(mailbox, info.regions, max_len));
    let fuzz_result = launch(plan).and_then(|launcher| {
        let progress = Progress::resume(earlier, launcher.claims(), launcher.learned());
        let main_loop = MainLoop {
            settings,
            launcher,
            statistics,
            writer: &writer,
            exclusion: &exclusion,
            bridge,
            coordinator: link.map(CoordinatorBridge::new),
            memory_guard: memory_guard.as_ref(),
            seed_order: Arc::new(seed_order),
            progress,
            inbox: inbox::Inbox::new(folder.clone(), max_len),
            secrets: Secrets::of(&settings.replayer.target),
            state: LoopState::default(),
        };
        main_loop.run(signals, on_event)
    });
    exclusion.has_no_workers.store(true, Relaxed);
    let saved = writer.finish(on_event);
    if let Some((peers, mailbox)) = peers.zip(mailbox) {
        leave_peers(peers, &mailbox, &folder, on_event);
    }
    fuzz_result.and(saved)
}

/// Rechecks the folder's findings, if the target has been rebuilt. That may take a quarter as long as the run.
fn review_findings(settings: &Settings, info: TargetInfo, folder: &WorkDir) -> Result<Review> {
    const TIME: Range<Duration> = Duration::from_secs(20)..Duration::from_secs(600);
    let time = settings.options.time.map_or(TIME.end, |time| (time / 4).clamp(TIME.start, TIME.end));
    review(folder, Reproducer::new(settings.replayer.clone(), info.harness_caller), time)
}

/// Warns if the folder's `earlier` status is that of another target than `file`, and records that target in it.
fn note_change_of_target(earlier: &mut Status, file: &str) {
    if !earlier.target.is_empty() && earlier.target != file {
        warn!(
            "this folder's corpus and findings are from another target, {}, and its totals will be those of both. \
             To keep targets apart, give each its own -o, or fuzz the folder that holds them",
            earlier.target
        );
        earlier.earlier_targets.insert(earlier.target.clone());
        earlier.earlier_targets.remove(file);
    }
}

/// The lines with which a run that has this `seed` begins.
fn opening_notes(settings: &Settings, info: TargetInfo, seed: u64, is_rebuilt: bool) -> Vec<String> {
    let TargetInfo { edges, regions, has_threads, .. } = info;
    let target = settings.replayer.target.file.display();
    let names = settings.program_options.iter().flatten().map(|option| option.name.trim_end_matches('='));
    let names = BTreeSet::from_iter(names);
    let notes = [
        (true, format!("fuzzing {target}: {edges} edges, {regions} regions, --seed {seed}")),
        (settings.program_options.is_some(), format!("its inputs may have any of {} options", names.len())),
        (is_rebuilt, "the target has been rebuilt, so its coverage is counted afresh".into()),
        (regions == 0, "the target has no regions, so only edges guide the workers".into()),
        (settings.replayer.target.facts.is_generated, format!("its harness is {GENERATED}")),
        (settings.replayer.target.facts.has_pc_guards, format!("warning: {}", warnings::PC_GUARDS)),
        (has_threads, "the target starts threads before its first input, so each of its processes is started afresh, which is slower than a fork".into()),
    ];
    notes.into_iter().filter_map(|(is_due, note)| is_due.then_some(note)).collect()
}

/// Lowers the limit on a worker's memory, if the `cgroup` would end the campaign before a worker reached it.
fn within_memory(settings: &Settings, cgroup: Option<&MemoryCgroup>) -> Settings {
    let mut settings = settings.clone();
    let most = cgroup.map(|cgroup| memory_guard::max_for_one_process(cgroup.limit));
    if let Some(most) = most.filter(|&most| settings.replayer.limits.memory.is_some_and(|limit| limit > most))
    {
        info!("--rss-limit is lowered to {} MB, to fit in the container's memory", most >> 20);
        settings.replayer.limits.memory = Some(most);
    }
    settings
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
        on_event(CampaignEvent::Incomplete(error));
    }
}

/// Plans the workers, which start from `seeds` and the folder's corpus. It also returns the limit on an input's
/// length, and the order of the seeds.
fn launch_plan(
    settings: &Settings,
    info: TargetInfo,
    blocks: Vec<FlowBlock>,
    folder: &WorkDir,
    mut seeds: Vec<Vec<u8>>,
    longest_import: usize,
    link: Option<&CoordinatorLink>,
) -> Result<(LaunchPlan, usize, SeedOrder)> {
    // The corpus is measured again, so it does not matter if the target has been rebuilt.
    for corpus in folder.corpora() {
        seeds.extend(seeds::read_all(&corpus).context("cannot read the corpus")?);
    }
    let target = settings.replayer.target.clone();
    let refused = seeds.iter_mut().map(|seed| target.admit(seed)).filter(|&is_refused| is_refused).count();
    if refused > 0 && target.kind == Kind::Program {
        let reason = if target.options.is_some() { "have a forbidden one" } else { "need --fuzz-options" };
        warn!("{refused} inputs are run without their own arguments, which {reason}");
    }
    // A custom mutator may fill all the room that it is given.
    let default_max_len = if info.mutates { seeds::LIBFUZZER_MAX_LEN } else { seeds::DEFAULT_MAX_LEN };
    let max_len = seeds::fit(&mut seeds, settings.max_len, default_max_len.max(longest_import));
    seeds::arrange(&mut seeds);
    let seed_order = SeedOrder::arrange(folder, &mut seeds);
    let config = WorkerConfig {
        mode: match target.kind {
            Kind::Harness => Mode::Harness(target.clone()),
            Kind::Program => Mode::Program {
                target: target.clone(),
                input_folder: std::path::absolute(folder.scratch())?.into(),
            },
        },
        selection: settings.options.selection,
        roles: settings.options.roles.clone(),
        limits: settings.replayer.limits,
        checks: settings.replayer.checks,
        max_len,
        only_ascii: settings.only_ascii,
        seed: settings.options.seed.unwrap_or_else(random_seed),
        repeatable: settings.is_repeatable,
        queues_new_paths: link
            .is_some_and(|link| link.assignment.is_main && link.assignment.has_other_builds),
        focus: settings.focus.clone(),
        blocks,
        options: settings.program_options.clone(),
        dictionary: settings.dictionary.clone(),
        seeds: seeds.iter().map(Vec::as_slice).collect(),
    };
    // A fork would lose the threads.
    let command =
        move |restart| worker_command(&target, if info.has_threads { Restart::Exec } else { restart });
    let cap = link.map_or(settings.options.cap, |link| link.assignment.cores);
    Ok((config.plan(command, settings.options.parallelism, cap, settings.options.runs)?, max_len, seed_order))
}
