//! Triage's decisions and a real work folder, with a build that is only computed.

use std::time::Duration;

use anyhow::Result;
use kraken_targets::conditions::Conditions;
use kraken_targets::{Kind, Target};
use kraken_triage::base::{Builds, Comparer};
use kraken_triage::dedup::Deduplicator;
use kraken_triage::events::CampaignEvent;
use kraken_triage::jobs::{Reproducibility, TriageJob, TriageResult};
use kraken_triage::probe::Build;
use kraken_triage::recheck::Judgement;
use kraken_triage::reproducer::ReproResult;
use kraken_triage::review::Review;
use kraken_triage::tracker::{CrashTracker, Run};
use kraken_workdir::{
    Access, Finding, FindingState, FindingStore, Frame, Rate, Reproduces, Signature, Site, StateRecord,
    WorkDir,
};
use libafl_kraken::launcher::failure::{Cause, Failure};
use tempfile::TempDir;

use crate::model::World;
use crate::program::{Fault, INPUTS, Program, Statement};

/// A build of a program.
struct Computed<'a>(&'a Program);

impl Computed<'_> {
    fn signature(&self, input: u8) -> Option<Signature> {
        let (bug, function, index) = self.0.failure(input)?;
        let (kind, access) = match bug.fault {
            Fault::Abort => ("sigabrt", None),
            Fault::Trap => ("sigill", None),
            Fault::Read => ("heap-buffer-overflow", Some(Access::Read)),
            Fault::Write | Fault::Shared => ("heap-buffer-overflow", Some(Access::Write)),
            Fault::UseAfterFree => ("heap-use-after-free", Some(Access::Read)),
        };
        let frame = |function: &str, line| Frame { function: function.into(), file: "/t.c".into(), line };
        let caller = frame(if input % 2 == 1 { "odd" } else { "even" }, 999);
        let mut frames = vec![frame(&function.name, self.0.line_of(function, index)), caller];
        let text = |statement: &Statement| match statement {
            Statement::Harmless(number) => *number,
            Statement::Faulty(bug) => bug.number,
        };
        let nearby = Vec::from_iter(function.statements.iter().map(text));
        let site =
            Site { rank: index.to_string(), shape: nearby.len().to_string(), text: Some(bug.number), nearby };
        let mut sites = vec![site, Site::default()];
        if bug.fault == Fault::Shared {
            frames.splice(..0, [frame("store", 9), frame(&format!("via_{}", bug.number), 13)]);
            let nearby = self.0.bugs().map(|(bug, ..)| bug.number).collect();
            sites.splice(
                ..0,
                [
                    Site { text: Some(0), ..Site::default() },
                    Site { text: Some(bug.number), nearby, ..Site::default() },
                ],
            );
        }
        let kind = kind.to_owned().into();
        Some(Signature {
            id: Signature::id_of(&kind, &format!("{} {}", frames[0].function, sites[0].rank)),
            key: format!("{kind} {frames:?}"),
            kind,
            access,
            frames,
            id_frames: 1,
            sites,
            ..Signature::default()
        })
    }
}

impl Build for Computed<'_> {
    fn run(&mut self, _: &[&[u8]], input: &[u8]) -> Result<ReproResult> {
        let failed = |signature| ReproResult::Failed {
            signatures: vec![signature],
            cause: Cause::Exit(1),
            output: String::new(),
        };
        Ok(self.signature(input[0]).map_or(ReproResult::Passed, failed))
    }

    fn lacks(&mut self, frame: &Frame) -> bool {
        match frame.function.strip_prefix("via_") {
            Some(number) => !self.0.has(number.parse().unwrap()),
            None if ["store", "odd", "even"].contains(&&*frame.function) => false,
            None => self.0.functions.iter().all(|function| function.name != frame.function),
        }
    }
}

pub struct Fake {
    root: TempDir,
    folder: WorkDir,
    target: Target,
    campaigns: usize,
    /// The findings of earlier nodes.
    store: Vec<Finding>,
}

fn folder_in(root: &TempDir, node: usize) -> WorkDir {
    WorkDir::acquire(&root.path().join(node.to_string())).unwrap().0
}

impl Fake {
    pub fn new() -> Self {
        // Each finding is synced to its disk.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let target = Target {
            inherits_environment: false,
            ..Target::new("/dev/null".as_ref(), Kind::Harness).unwrap()
        };
        Self { folder: folder_in(&root, 0), root, target, campaigns: 0, store: Vec::new() }
    }

    fn review(&self, program: &Program, build: &str) {
        let mut store = FindingStore::open(
            self.folder.clone(),
            self.folder.findings(),
            build,
            Default::default(),
            Default::default(),
        )
        .unwrap();
        for finding in store.all() {
            let mut judgement = Judgement::of(&mut Computed(program), build, &finding);
            // A real build is compared with the finding's conditions.
            let needs_asan = !finding.details.kind.is_signal();
            judgement.doubt((needs_asan && !program.has_asan).then(|| "it lacks ASan".into()));
            Review::default().settle(&mut store, &finding, &judgement, build).unwrap();
        }
    }

    /// Runs a campaign for at most so many `steps`, and returns whether it has announced a finding.
    fn run(&self, program: &Program, base: Option<&Program>, build: &str, steps: usize) -> bool {
        self.review(program, build);
        let run = Run {
            build,
            conditions: &Conditions::default(),
            has_several_workers: true,
            has_base: base.is_some(),
        };
        let mut tracker = CrashTracker::open(&self.folder, run, Deduplicator::new(&self.target, 0)).unwrap();
        tracker.adopt_states(self.store.clone());
        let mut comparer = Comparer::default();
        let mut inputs = INPUTS.into_iter();
        let mut has_announced = false;
        for step in 0..steps {
            for event in tracker.events.drain(..) {
                event.deliver(&mut |event| has_announced |= matches!(event, CampaignEvent::Finding(_)));
            }
            // Failures go on arriving while the jobs are done.
            let input = if step % 2 == 0 || tracker.is_idle() { inputs.next() } else { None };
            if let Some(input) = input {
                let failure = Failure {
                    cause: Cause::Exit(1),
                    input: vec![input],
                    earlier: Default::default(),
                    output: Vec::new(),
                    is_doubtful: false,
                    label: Default::default(),
                };
                Computed(program)
                    .signature(input)
                    .into_iter()
                    .for_each(|one| tracker.on_signatures(vec![one], failure.clone()).unwrap());
                continue;
            }
            if tracker.is_idle() {
                tracker.flush().unwrap();
                break;
            }
            let (job, finding) = tracker.jobs.remove(0);
            let rate = Rate { failures: 10, runs: 10 };
            let result = match job {
                TriageJob::Isolate => TriageResult::Independent(Some(Rate { failures: 1, runs: 1 })),
                TriageJob::Compare => {
                    let mut builds = Builds {
                        changed: &mut Computed(program),
                        base: &mut Computed(base.unwrap()),
                        elapsed: &|| Duration::ZERO,
                    };
                    TriageResult::Compared(comparer.compare(&mut builds, &finding, build))
                }
                TriageJob::Replay => {
                    let found = Reproducibility { reproduces: Reproduces::Always, rate, earlier: Vec::new() };
                    TriageResult::Replayed { found, report: None, code: Default::default() }
                }
                _ => TriageResult::Postponed,
            };
            tracker.on_result(job, finding, result).unwrap();
        }
        has_announced
    }
}

impl World for Fake {
    fn campaign(&mut self, program: &Program, base: Option<&Program>, kill_at: Option<f64>) -> bool {
        self.campaigns += 1;
        let build = &self.campaigns.to_string();
        kill_at.is_some_and(|share| self.run(program, base, build, (12.0 * share) as usize))
            | self.run(program, base, build, usize::MAX)
    }

    fn findings(&self) -> Vec<Finding> {
        self.folder.read_findings().unwrap()
    }

    fn ignore(&mut self, id: &str) {
        StateRecord::new(FindingState::Ignored, None).save(&self.folder.findings().join(id)).unwrap();
    }

    fn change_node(&mut self) {
        self.store.extend(self.findings().into_iter().filter(|finding| !finding.record.changed.is_empty()));
        self.folder = folder_in(&self.root, self.campaigns + 1);
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.target.clone().close();
    }
}
