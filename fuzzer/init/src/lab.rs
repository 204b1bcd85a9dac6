//! Runs targets on samples, confined and without a network.
//!
//! A *trial program* holds many candidates for a harness, since linking one takes a second. The last two bytes of an input choose
//! the candidate.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kraken_campaign::config::modes::Parallelism;
use kraken_coverage::progress::StartProgress;
use kraken_manager::plan::CampaignOptions;
use kraken_manager::run::settings::Settings;
use kraken_os::signals::SignalFlags;
use kraken_policy::roles::Role;
use kraken_targets::conditions::Conditions;
use kraken_targets::forkserver::CoverageRunner;
use kraken_targets::info::TargetInfo;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::RunSpec;
use kraken_targets::target_file;
use kraken_workdir::{WorkDir, seeds};
use tempfile::TempDir;

use crate::cover::Edges;

/// A trial program reports on a run through an array of this many counters, which no code's edges have.
const NOTES_LEN: usize = 4;
/// The most time for fuzzing a trial program, and the time without a new edge that ends it sooner.
const FUZZ_TIME: Duration = Duration::from_secs(25);
const PLATEAU: Duration = Duration::from_secs(3);
/// The longest input that is made by that.
const MAX_FUZZED_LEN: usize = 64 << 10;

pub(crate) type Input = Arc<[u8]>;

/// What a trial program in C has noted of a run.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Notes {
    pub has_leaked: bool,
    /// How the first status of the newest step compares with 0.
    pub status: Option<Ordering>,
    /// Whether that step has returned a pointer.
    pub has_product: bool,
    /// Whether the candidate has tried to start a process.
    pub has_spawned: bool,
}

impl From<[u8; NOTES_LEN]> for Notes {
    fn from([leaked, status, product, spawned]: [u8; NOTES_LEN]) -> Self {
        let status = (status > 0).then(|| status.cmp(&2));
        Self { has_leaked: leaked > 0, status, has_product: product > 0, has_spawned: spawned > 0 }
    }
}

/// What a passing run has done.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub edges: Edges,
    pub notes: Notes,
    pub time: Duration,
}

/// A target, or one candidate in a trial program, and the bytes that it wants around a sample.
#[derive(Debug, Clone, Default)]
pub(crate) struct Framing {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    pub candidate: Option<u16>,
}

impl Framing {
    pub(crate) fn of_candidate(index: usize) -> Self {
        Self { candidate: Some(index as u16), ..Self::default() }
    }

    /// The seed that is made of `sample`.
    pub(crate) fn pad(&self, sample: &[u8]) -> Vec<u8> {
        [&self.before, sample, &self.after].concat()
    }

    fn frame(&self, sample: &[u8]) -> Vec<u8> {
        self.pad(sample).into_iter().chain(self.candidate.into_iter().flat_map(u16::to_le_bytes)).collect()
    }
}

/// One process of a target.
pub(crate) struct Runner(CoverageRunner);

impl Runner {
    /// Runs `sample`. There is no run if it fails.
    pub(crate) fn run(&mut self, framing: &Framing, sample: &[u8]) -> Result<Option<Run>> {
        let started = Instant::now();
        let Some(maps) = self.0.run(&framing.frame(sample), None)? else { return Ok(None) };
        let mut run = Run {
            edges: Edges::with_capacity(maps.iter().map(|map| map.hits.len()).sum()),
            notes: Notes::default(),
            time: started.elapsed(),
        };
        let mut offset = 0;
        for map in maps {
            match <[u8; NOTES_LEN]>::try_from(map.hits) {
                Ok(notes) if framing.candidate.is_some() => run.notes = notes.into(),
                _ => run
                    .edges
                    .extend((offset..).zip(map.hits).filter(|(_, hits)| **hits > 0).map(|(edge, _)| edge)),
            }
            offset += map.hits.len();
        }
        Ok(Some(run))
    }
}

/// The edges that some runs have, and those that all have.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reach {
    pub edges: Edges,
    common: Option<Edges>,
}

impl Reach {
    pub(crate) fn add(&mut self, run: &Run) {
        self.edges.union_with(&run.edges);
        self.common.get_or_insert_with(|| run.edges.clone()).intersect_with(&run.edges);
    }

    /// The edges that depend on the input.
    pub(crate) fn variable_edges(&self) -> Edges {
        self.common.as_ref().map(|common| &self.edges ^ common).unwrap_or_default()
    }

    /// Their number.
    pub(crate) fn variable(&self) -> usize {
        self.variable_edges().count_ones(..)
    }

    /// Whether that is more than a test for an empty input gives.
    pub(crate) fn depends_on_input(&self) -> bool {
        self.variable() >= 4
    }
}

/// The scratch folder, and the means to run things.
pub(crate) struct Lab {
    folder: TempDir,
    signals: SignalFlags,
    processes: usize,
    start_progress: StartProgress,
}

impl Lab {
    pub(crate) fn new(processes: usize, start_progress: StartProgress) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("kraken-init-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        Ok(Self { folder, signals: SignalFlags::to_stop()?, processes, start_progress })
    }

    /// Makes a new, empty folder.
    pub(crate) fn new_folder(&self) -> Result<PathBuf> {
        Ok(tempfile::Builder::new().prefix("part").tempdir_in(&self.folder)?.keep().canonicalize()?)
    }

    pub(crate) fn check_for_stop(&self) -> Result<()> {
        ensure!(!self.signals.stop.load(Relaxed), "interrupted, so nothing was written");
        Ok(())
    }

    /// Prepares to run the target at `path`, and checks that it starts.
    pub(crate) fn open(&self, path: &Path, spec: &RunSpec) -> Result<Replayer> {
        let mut replayer = Conditions::none().restore(target_file::open(path)?, spec)?.replayer;
        replayer.target.permissions.is_isolated = true;
        replayer.checks.leaks = false;
        TargetInfo::take(&replayer.target)?;
        Ok(replayer)
    }

    /// Does `work` on each of the `tasks`, which are called `what`, with a process of the target for each processor. The tasks
    /// that have not begun within the `time` are left out, and the user is told.
    pub(crate) fn each<Task: Sync, Outcome: Send>(
        &self,
        replayer: &Replayer,
        (what, time): (&'static str, Duration),
        tasks: &[Task],
        work: impl Fn(&mut Runner, &Task) -> Result<Outcome> + Sync,
    ) -> Result<Vec<Outcome>> {
        let (started, next) = (Instant::now(), AtomicUsize::new(0));
        let take = || {
            let is_due = started.elapsed() < time && self.check_for_stop().is_ok();
            is_due.then(|| next.fetch_add(1, Relaxed)).filter(|&index| index < tasks.len())
        };
        let serve = |results: mpsc::Sender<(usize, Outcome)>| -> Result<()> {
            let mut runner = Runner(replayer.serve()?);
            while let Some(index) = take() {
                _ = results.send((index, work(&mut runner, &tasks[index])?));
            }
            Ok(())
        };
        let (results, receiver) = mpsc::channel();
        let mut progress = (self.start_progress)(what, tasks.len());
        let mut outcomes = Vec::new();
        std::thread::scope(|scope| {
            let senders = vec![results; self.processes.min(tasks.len())].into_iter();
            let threads = Vec::from_iter(senders.map(|results| scope.spawn(|| serve(results))));
            for outcome in receiver {
                outcomes.push(outcome);
                progress.set(outcomes.len());
            }
            threads.into_iter().try_for_each(|thread| thread.join().expect("a trial panicked"))
        })?;
        drop(progress);
        self.check_for_stop()?;
        if outcomes.len() < tasks.len() {
            log::info!("{what}: only the likeliest {} of {}, for lack of time", outcomes.len(), tasks.len());
        }
        outcomes.sort_by_key(|(index, _)| *index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    /// Fuzzes the candidates of a trial program for a moment, each from its `seeds`, and returns the inputs that this keeps. They get
    /// further than a project's samples may, and show how a call behaves on broken input.
    pub(crate) fn fuzz(&self, replayer: &Replayer, seeds: &[(Framing, Vec<Input>)]) -> Result<Vec<Input>> {
        log::info!(
            "fuzzing the likeliest functions for up to {} s, to have more inputs",
            FUZZ_TIME.as_secs()
        );
        let options = CampaignOptions {
            cap: self.processes,
            time: Some(FUZZ_TIME),
            plateau: Some(PLATEAU),
            parallelism: Parallelism::Fixed,
            roles: vec![Role::Plain],
            ..CampaignOptions::default()
        };
        let settings = Settings {
            waits_for_start: true,
            max_len: Some(MAX_FUZZED_LEN),
            ..Settings::new(replayer.clone(), self.new_folder()?, options)
        };
        let framed =
            seeds.iter().flat_map(|(framing, inputs)| inputs.iter().map(|input| framing.frame(input)));
        let framed = framed.filter(|seed| seed.len() <= MAX_FUZZED_LEN).collect();
        let info = TargetInfo::take(&replayer.target)?;
        kraken_manager::run::run(&settings, info, framed, None, None, &self.signals, &mut |_| ())?;
        self.check_for_stop()?;
        let corpus = seeds::read(&WorkDir::open(&settings.folder)?.corpus())?;
        Ok(corpus.iter().filter_map(|input| Some(input.split_last_chunk::<2>()?.0.into())).collect())
    }
}
