//! Replays inputs on one build, and reads the signature of each failure.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use kraken_os::git::Repository;
use kraken_policy::reducer::{drop_runs, minimise};
use kraken_targets::ReportStyle;
use kraken_targets::info::TargetInfo;
use kraken_targets::replay::Replayer;
use kraken_workdir::{Code, FailureWords, Finding, Frame, Revision, Signature};
use libafl_kraken::arguments::{join, lines_of, split};
use libafl_kraken::launcher::failure::Cause;

use crate::dedup::Deduplicator;
use crate::doubts;
use crate::exclusion::Exclusion;
use crate::probe::{Build, probe, runs_needed};

/// What one replay showed.
#[derive(Debug)]
pub enum ReproResult {
    /// The replay was cancelled before it ended.
    Cancelled,
    /// The target did not fail.
    Passed,
    /// The target failed.
    Failed {
        /// There is at least one, and only leaks can be several.
        signatures: Vec<Signature>,
        /// How the process ended.
        cause: Cause,
        /// What it printed.
        output: String,
    },
}

impl ReproResult {
    /// The signatures that the replay showed.
    pub fn signatures(&self) -> &[Signature] {
        if let Self::Failed { signatures, .. } = self { signatures } else { &[] }
    }

    /// Whether the replay showed this very `signature`, which is from the same build.
    pub fn shows(&self, signature: &Signature) -> bool {
        self.signatures().iter().any(|shown| shown.key == signature.key)
    }

    /// See [`Scripted`](crate::probe::Scripted).
    #[cfg(test)]
    pub(crate) fn example(text: &str) -> Self {
        let signatures = Vec::from_iter(text.split(" + ").map(Signature::example));
        let cause = match signatures[0].kind.word() {
            "pass" => return Self::Passed,
            "cancelled" => return Self::Cancelled,
            "timeout" => Cause::Timeout,
            "out-of-memory" => Cause::OutOfMemory,
            word => word
                .to_uppercase()
                .parse()
                .map_or(Cause::Exit(1), |signal: nix::sys::signal::Signal| Cause::Signal(signal as i32)),
        };
        Self::Failed { signatures, cause, output: String::new() }
    }
}

/// Runs inputs with a [`Replayer`], and reads each failure with a [`Deduplicator`].
#[derive(Debug)]
pub struct Reproducer {
    /// How it runs the target.
    pub replayer: Replayer,
    /// The deduplicator, which also holds the target's symbols.
    pub deduplicator: Deduplicator,
    /// Each run is cancelled once this is set.
    pub cancelled: Arc<AtomicBool>,
    /// So it is once this has passed.
    pub deadline: Option<Instant>,
    /// If this is set, a replay waits while another thread needs the target to itself.
    pub(super) exclusion: Option<Arc<Exclusion>>,
}

impl Build for Reproducer {
    fn run(&mut self, earlier: &[&[u8]], input: &[u8]) -> Result<ReproResult> {
        self.run_with(self.replayer.clone(), earlier, input)
    }

    fn lacks(&mut self, frame: &Frame) -> bool {
        let all = self.functions(None);
        !all.is_empty() && all.iter().all(|own| own.name() != frame.name())
    }
}

impl Reproducer {
    /// Makes a reproducer. `harness_caller` comes from the target's [`TargetInfo`].
    pub fn new(replayer: Replayer, harness_caller: u64) -> Self {
        let deduplicator = Deduplicator::new(&replayer.target, harness_caller);
        Self { deduplicator, replayer, cancelled: Arc::default(), deadline: None, exclusion: None }
    }

    /// Makes a reproducer, for which the target must be started once.
    pub fn start(replayer: Replayer) -> Result<Self> {
        let harness_caller = TargetInfo::take(&replayer.target)?.harness_caller;
        Ok(Self::new(replayer, harness_caller))
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Like [`Build::run`], with another `replayer` of the same build.
    pub(super) fn run_with(
        &mut self,
        replayer: Replayer,
        earlier: &[&[u8]],
        input: &[u8],
    ) -> Result<ReproResult> {
        let replayer = Replayer { reports: ReportStyle::Raw, ..replayer };
        let guard = self.exclusion.as_ref().map(|exclusion| exclusion.share());
        let replay = if self.is_cancelled() {
            None
        } else {
            replayer.run_after(earlier, input, &|| self.is_cancelled())?
        };
        drop(guard);
        let Some(replay) = replay else { return Ok(ReproResult::Cancelled) };
        Ok(replay.cause.map_or(ReproResult::Passed, |cause| ReproResult::Failed {
            signatures: self.deduplicator.signatures_of(cause, &replay.output),
            cause,
            output: replay.output,
        }))
    }

    /// The shortest input of `finding` that shows it now, and the signature that it shows. Its first signature comes first.
    pub fn shortest_failing(&mut self, finding: &Finding) -> Option<(Vec<u8>, Signature)> {
        let earlier = finding.earlier();
        let needed = finding.details.rate().and_then(runs_needed).unwrap_or(1);
        finding.signatures.iter().find_map(|kept| {
            let inputs = finding.inputs_of(kept);
            let tries = needed.div_ceil(inputs.len().max(1) as u32);
            inputs.into_iter().find_map(|(_, input)| {
                let shown =
                    probe(self, &kept.signature, &slices(&earlier), &input, tries).shown()?.signature.clone();
                Some((input, shown))
            })
        })
    }

    /// Shortens `input` for as long as it shows `signature`, and tells `progress` each new length. Returns whether
    /// it got to the end before it was cancelled.
    pub fn minimise(
        &mut self,
        signature: &Signature,
        earlier: &[&[u8]],
        input: &mut Vec<u8>,
        progress: &mut dyn FnMut(usize),
    ) -> Result<bool> {
        // The timeout is doubled, or a slow input would shrink to one that only just exceeds the limit.
        let mut replayer = self.replayer.clone();
        replayer.limits.timeout = replayer.limits.timeout.saturating_mul(2);
        let (file, lines) = if replayer.target.options.is_some() { split(input) } else { (&input[..], "") };
        let (mut file, mut words) = (file.to_vec(), Vec::from_iter(lines.lines().map(String::from)));
        let mut still_fails = |file: &[u8], words: &[String]| match self.run_with(
            replayer.clone(),
            earlier,
            &join(file, &lines_of(words)),
        ) {
            Ok(ReproResult::Cancelled) => Break(Ok(false)),
            Ok(result) => Continue(result.shows(signature).then(|| progress(file.len())).is_some()),
            Err(error) => Break(Err(error)),
        };
        let mut search = || {
            drop_runs(&mut words, &mut |fewer| still_fails(&file, fewer))?;
            minimise(&mut file, &mut |shorter| still_fails(shorter, &words))?;
            // A shorter file may need fewer arguments.
            drop_runs(&mut words, &mut |fewer| still_fails(&file, fewer))
        };
        let search = search();
        *input = join(&file, &lines_of(&words));
        search.break_value().unwrap_or(Ok(true))
    }

    /// What the target says when it shows `signature` on `input`. A message often quotes the input.
    pub fn words_on(
        &mut self,
        signature: &Signature,
        earlier: &[&[u8]],
        input: &[u8],
    ) -> Option<FailureWords> {
        let Ok(ReproResult::Failed { signatures, output, .. }) = self.run(earlier, input) else {
            return None;
        };
        let message = signatures.into_iter().find(|shown| shown.key == signature.key)?.message;
        Some(FailureWords { message, report: self.deduplicator.symbols.symbolise(&output) })
    }

    /// The files of the target and of its instrumented libraries.
    fn modules(&self) -> Vec<PathBuf> {
        [self.replayer.target.program().into()].into_iter().chain(self.replayer.libraries()).collect()
    }

    /// A frame of each function that `input` runs, or else of each instrumented one. There are none in Go or Python.
    pub(super) fn functions(&mut self, input: Option<&[u8]>) -> Vec<Frame> {
        let Some(input) = input else {
            return self
                .modules()
                .iter()
                .flat_map(|module| self.deduplicator.symbols.functions_in(module, None))
                .collect();
        };
        let Ok(mut runner) = self.replayer.serve() else { return Vec::new() };
        let counters = runner.run(input, None).into_iter().flatten().flatten();
        counters.flat_map(|map| self.deduplicator.symbols.functions_in(map.module, Some(map.hits))).collect()
    }

    /// The checks that this build makes in the function of `place`, which was compiled as a part of the `file` of this name. It
    /// gives `None` if the build has neither.
    pub(super) fn checks_in(&mut self, file: &str, place: &Frame) -> Option<BTreeSet<String>> {
        let mut checks = self.modules().iter().find_map(|module| {
            self.deduplicator.symbols.module(&module.to_string_lossy())?.checks_in(file, place)
        })?;
        let facts = &self.replayer.target.facts;
        let own = [("+leak", facts.may_ignore_leaks), (doubts::UNSUPPRESSED, facts.has_suppressions)];
        checks.extend(own.into_iter().filter(|(_, is_off)| !is_off).map(|(check, _)| check.into()));
        Some(checks)
    }

    /// Describes this build's code for a bug that has these `frames`.
    pub(super) fn code_at(&mut self, frames: &[Frame]) -> Code {
        let hash = doubts::code_of(&self.replayer, frames);
        let is_native = self.replayer.target.facts.script.is_none();
        // A frame may be in a header.
        let of_frame = |frame: &Frame| {
            Some((frame.file_name().to_owned(), self.checks_in(frame.file_name(), &frames[0])?))
        };
        let (file, checks) = frames.iter().filter(|_| is_native).find_map(of_frame).unwrap_or_default();
        let is_stale = doubts::staleness(&self.replayer, frames).is_some();
        Code { hash, file, checks, revision: if is_stale { None } else { revision_of(frames) } }
    }
}

/// The state of the repository that has the innermost of `frames` whose file git knows.
fn revision_of(frames: &[Frame]) -> Option<Revision> {
    let mut tried = BTreeSet::new();
    let mut files = frames
        .iter()
        .map(|frame| Path::new(&frame.file))
        .filter(|file| file.is_absolute() && tried.insert(*file));
    let inner = files.find_map(|file| {
        let repository = Repository::around(file.parent()?).ok()?;
        repository.run("ls-files --error-unmatch --", &[file.as_os_str()]).ok().map(|_| repository)
    })?;
    // A submodule's commit follows from that of the project.
    let outer =
        inner.text("rev-parse --show-superproject-working-tree", &[]).ok().filter(|root| !root.is_empty());
    let repository = outer.map_or(inner, |root| Repository { root: root.into() });
    let is_modified = !repository.text("status --porcelain --untracked-files=no", &[]).ok()?.is_empty();
    Some(Revision { commit: repository.commit("HEAD".as_ref())?, is_modified })
}

/// Borrows each of `inputs`.
pub fn slices(inputs: &[Vec<u8>]) -> Vec<&[u8]> {
    inputs.iter().map(Vec::as_slice).collect()
}
