//! Runs inputs again, to tell what follows from them from what is chance or the target's state.

use kraken_policy::feature::Feature;
use libafl::Error;
use libafl::corpus::{Corpus, CorpusId};
use libafl::executors::ExitKind;
use libafl::inputs::BytesInput;

use super::bounds::{Exchange, Instrumented, StageState};
use super::trials::{Parent, StageFuzzer, Trials};
use crate::coverage::Scrutiny;

impl<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>>
    Trials<'_, E, EM, S, Z>
{
    /// Like [`Self::offer`], for new features. They are the input's doing if they come again, and do not come
    /// with the parent, as they would from a state that the target has reached.
    #[cold]
    pub(super) fn vet(&mut self, input: &BytesInput, exit: ExitKind) -> Result<Option<CorpusId>, Error> {
        let stability = self.executor.stability().clone();
        let scrutiny = stability.scrutiny(self.state.corpus().count());
        if scrutiny == Scrutiny::Keep {
            return self.offer(input, exit);
        }
        let (seen, first) = (self.executor.edges().seen(), self.features());
        let novel: Vec<Feature> = first.iter().copied().filter(|&feature| !seen.has(feature)).collect();
        let kept = if scrutiny == Scrutiny::Sample { self.offer(input, exit)? } else { None };

        let (parent, mut flaky) = (Parent::of(self.state)?, Vec::new());
        // A parent that only stands in for the seeds has never been measured.
        if !parent.coverage.novel.is_empty() {
            self.execute(&parent.input)?;
            flaky.extend(novel.iter().filter(|&&feature| self.executor.edges().has(feature)));
        }
        let exit = self.execute(input)?;
        flaky.extend(self.differences_from(&first));
        flaky.sort_unstable();
        stability.note(flaky.iter().copied().filter_map(Feature::edge));
        let is_genuine = novel.iter().any(|feature| flaky.binary_search(feature).is_err());
        if scrutiny == Scrutiny::Sample {
            if !is_genuine {
                stability.charge();
            }
            return Ok(kept);
        }
        // Or they would be vetted again and again.
        seen.merge(&flaky.into_iter().collect());
        if is_genuine { self.offer(input, exit) } else { Ok(None) }
    }

    /// Runs `input` twice, to see which edges are flaky.
    pub(super) fn measure_stability(&mut self, input: &BytesInput) -> Result<(), Error> {
        self.execute(input)?;
        let first = self.features();
        self.execute(input)?;
        self.executor.stability().note(self.differences_from(&first).into_iter().filter_map(Feature::edge));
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
