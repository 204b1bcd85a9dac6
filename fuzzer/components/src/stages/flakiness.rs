//! Runs inputs again, to tell what follows from them from what is chance or the target's state.

use kraken_policy::feature::Feature;
use libafl::Error;
use libafl::corpus::{Corpus, CorpusId};
use libafl::executors::ExitKind;
use libafl::inputs::BytesInput;
use libafl::state::HasCorpus;

use super::bounds::Instrumented;
use super::runner::{Parent, Setup, StageRunner};
use crate::coverage::{CheckMode, EdgeObserver};

/// What a flakiness check needs to know of the execution that had new features.
#[derive(Debug)]
pub(super) struct FlakinessCheck {
    mode: CheckMode,
    /// All of its features, in order.
    features: Vec<Feature>,
    /// The features that had not been seen before, in order.
    pub novel: Vec<Feature>,
}

impl FlakinessCheck {
    /// The check of the last execution that `edges` observed.
    pub(super) fn of(edges: &EdgeObserver, mode: CheckMode) -> Self {
        let features: Vec<Feature> = edges.features().collect();
        let novel = features.iter().copied().filter(|&feature| !edges.seen.has(feature)).collect();
        Self { mode, features, novel }
    }
}

impl<T: Setup> StageRunner<'_, T> {
    /// Like [`Self::offer`], for an execution that had new features. Some of those are checked for flakiness.
    #[cold]
    pub(super) fn check_and_offer(
        &mut self,
        input: &BytesInput,
        exit: ExitKind,
    ) -> Result<Option<CorpusId>, Error> {
        let mode = self.executor.records().stability.next_check_mode(self.state.corpus().count());
        if mode == CheckMode::Skip {
            return self.offer(input, exit);
        }
        let check = FlakinessCheck::of(self.executor.edges(), mode);
        let kept = if mode == CheckMode::Sample { self.offer(input, exit)? } else { None };
        Ok(kept.or(self.check_flakiness(input, &check)?))
    }

    /// Runs `input` and its parent again. A new feature follows from the input if it comes again, and does not come
    /// with the parent, as it would from a state that the target has reached.
    ///
    /// An input that was held back for this check is offered to the feedbacks if it passes.
    pub(super) fn check_flakiness(
        &mut self,
        input: &BytesInput,
        check: &FlakinessCheck,
    ) -> Result<Option<CorpusId>, Error> {
        let stability = self.executor.records().stability.clone();
        let parent = Parent::of(self.state)?;
        let mut flaky = Vec::new();
        // A parent that only stands in for the seeds has never been measured.
        if !parent.coverage.novel.is_empty() {
            self.execute_whole(&parent.input)?;
            flaky.extend(check.novel.iter().filter(|&&feature| self.executor.edges().has(feature)));
        }
        let exit = self.execute(input)?;
        flaky.extend(self.differences_from(&check.features));
        flaky.sort_unstable();
        stability.record_flaky_edges(flaky.iter().copied().filter_map(Feature::edge));
        let is_genuine = check.novel.iter().any(|feature| flaky.binary_search(feature).is_err());
        if check.mode == CheckMode::Sample {
            if !is_genuine {
                stability.count_flaky_sample();
            }
            return Ok(None);
        }
        // The flaky features count as seen, or every input that has them would be checked.
        self.executor.edges().seen.merge(&flaky.into_iter().collect());
        if is_genuine { self.offer(input, exit) } else { Ok(None) }
    }

    /// Runs `input` twice, to see which edges are flaky.
    pub(super) fn measure_stability(&mut self, input: &BytesInput) -> Result<(), Error> {
        self.execute(input)?;
        let first = self.features();
        self.execute(input)?;
        self.executor
            .records()
            .stability
            .record_flaky_edges(self.differences_from(&first).into_iter().filter_map(Feature::edge));
        Ok(())
    }

    fn features(&self) -> Vec<Feature> {
        self.executor.edges().features().collect()
    }

    /// The features that are in only one of `earlier` and the last execution.
    fn differences_from(&self, earlier: &[Feature]) -> Vec<Feature> {
        let last = self.features();
        if last == earlier {
            return Vec::new();
        }
        let only_in = |one: &[Feature], other: &[Feature]| {
            one.iter().copied().filter(|feature| other.binary_search(feature).is_err()).collect::<Vec<_>>()
        };
        [only_in(earlier, &last), only_in(&last, earlier)].concat()
    }
}
