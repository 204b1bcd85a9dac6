//! The stage that finds an input's size and offset fields, as FrameShift does.

use std::ops::ControlFlow::{self, Break, Continue};

use kraken_policy::bandit::Share;
use libafl::corpus::{Corpus, HasCurrentCorpusId};
use libafl::observers::MapObserver;
use libafl::state::{HasCorpus, HasMaxSize};
use libafl::{Error, HasMetadata};
use serde::{Deserialize, Serialize};

use super::bounds::Instrumented;
use super::budget::{Budget, StageBudget};
use super::claims::Claim;
use super::runner::{Setup, StageRunner};
use crate::mutators::encoding::Encoding;
use crate::mutators::size_fields::{SizeField, SizeFields};

/// The search finds little coverage itself, so it gets this fixed share of the time.
const TIME_SHARE: f64 = 0.03;
/// The most fields of one input.
const MAX_FIELDS: usize = 64;
/// A raised integer may be a field if the input loses more than one in this many of its edges.
const MIN_LOSS: usize = 20;
/// The most spans of known fields that are tried as the start of another's.
const MAX_KNOWN_STARTS: usize = 4;
/// What it costs to look up one edge, in ticks.
const LOOKUP_COST: f64 = 10.0;

/// Finds the integers in an input that are sizes or offsets. Havoc and trimming then keep them right.
///
/// It raises an integer. If that loses coverage, it inserts as many bytes at each place where a span of that size may end.
/// The integer is a field if most of the coverage then returns.
#[derive(Debug)]
#[doc(alias("FrameShift", "length fields"))]
pub struct SizeFieldStage {
    pub(super) budget: StageBudget,
}

/// Test case metadata that is present once the input has been searched.
#[derive(Debug, Serialize, Deserialize)]
struct Searched;

libafl_bolts::impl_serdeany!(Searched);

impl SizeFieldStage {
    /// Creates a stage that takes its time from `budget`.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("sizes", Share::Fixed(TIME_SHARE)) }
    }
}

/// The search in one input. `run` runs a changed input, and returns how many of the `edges` of `input` that lacks.
struct Search<'a, R> {
    input: &'a [u8],
    max_len: usize,
    edges: usize,
    run: R,
    fields: SizeFields,
}

impl<B, R: FnMut(&[u8]) -> ControlFlow<B, usize>> Search<'_, R> {
    /// Tries each integer that is small enough. The low half of a wide field serves as well as the whole, so four
    /// bytes are read only for a value that needs them. Wide ones come first, since their bytes look like narrow ones.
    fn find_all(&mut self) -> ControlFlow<B> {
        for width in [4, 2, 1] {
            for at in 0..(self.input.len() + 1).saturating_sub(width) {
                for big_endian in [true, false].into_iter().take(width) {
                    let overlaps = |field: &SizeField| field.at < at + width && at < field.place().end;
                    if self.fields.0.len() < MAX_FIELDS && !self.fields.0.iter().any(overlaps) {
                        let found = self.try_integer(at, Encoding { width, big_endian })?;
                        self.fields.0.extend(found);
                    }
                }
            }
        }
        Continue(())
    }

    fn try_integer(&mut self, at: usize, encoding: Encoding) -> ControlFlow<B, Option<SizeField>> {
        let value = encoding.read(&self.input[at..]) as usize;
        // A rise in two bytes tells the two orders of bytes apart. It must fit in the fields around this one too.
        let fits_all = encoding.width > 1 && self.fields.0.iter().all(|field| field.encoding.width > 1);
        let rise = if fits_all { 0x110 } else { 0x10 };
        let least = if encoding.width > 2 { 1 << 16 } else { 1 };
        if !(least..=self.input.len()).contains(&value)
            || !encoding.holds((value + rise) as u64)
            || self.input.len() + rise > self.max_len
        {
            return Continue(None);
        }
        let mut raised = self.input.to_vec();
        raised[at..at + encoding.width].copy_from_slice(&encoding.write((value + rise) as u64));
        let lost = (self.run)(&raised)?;
        if lost * MIN_LOSS <= self.edges {
            return Continue(None);
        }
        let known_starts = self.fields.0.iter().rev().flat_map(|field| [field.span.start, field.span.end]);
        // These two bytes may be the low half of a field, whose other end lies two bytes further out.
        let outer_end = if encoding.big_endian { at.checked_sub(2) } else { Some(at + 4) }
            .filter(|_| encoding.width == 2);
        let mut starts: Vec<usize> = [at + encoding.width, at, 0]
            .into_iter()
            .chain(outer_end)
            .chain(known_starts.take(2 * MAX_KNOWN_STARTS))
            .collect();
        starts.retain(|start| start + value <= self.input.len());
        starts.dedup();
        let mut best = None;
        let mut most_lost = lost / 2;
        for start in starts {
            let mut field = SizeFields(vec![SizeField { at, encoding, span: start..start + value }]);
            let found = field.0[0].clone();
            let mut grown = self.input.to_vec();
            field.0.extend_from_slice(&self.fields.0);
            field.resize(&mut grown, start + value..start + value, rise);
            let still_lost = (self.run)(&grown)?;
            if field.0.len() > self.fields.0.len() && still_lost <= most_lost {
                best = Some(found);
                match still_lost.checked_sub(1) {
                    Some(fewer) => most_lost = fewer,
                    None => break,
                }
            }
        }
        Continue(best)
    }
}

impl SizeFieldStage {
    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        let Some(id) = runner.state.current_corpus_id()? else { return Ok(()) };
        if runner.state.corpus().get(id)?.borrow().has_metadata::<Searched>()
            || !self.budget.claim(Claim::SizeSearch, runner.state)
        {
            return Ok(());
        }
        runner.state.corpus().get(id)?.borrow_mut().add_metadata(Searched);
        let input = runner.begin(&self.budget)?.input;
        let max_len = runner.state.max_size();
        runner.run(&input)?;
        let edges: Vec<usize> =
            runner.executor.edges().features().filter_map(|feature| feature.edge()).collect();
        let run = |changed: &[u8]| match runner.run(&changed.into()) {
            Ok(_) if runner.has_time() => {
                runner.total.cost += LOOKUP_COST * edges.len() as f64;
                Continue(edges.len() - runner.executor.edges().how_many_set(&edges))
            }
            last => Break(last.map(drop)),
        };
        let mut search =
            Search { input: input.as_ref(), max_len, edges: edges.len(), run, fields: SizeFields::default() };
        search.find_all().break_value().transpose()?;
        let fields = search.fields;
        self.budget.release(Claim::SizeSearch, runner.state);
        // Another worker may have replaced the input by a shorter one in the meantime.
        let mut testcase = runner.state.corpus().get(id)?.borrow_mut();
        if testcase.has_metadata::<Searched>() && !fields.0.is_empty() {
            testcase.add_metadata(fields);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The parts of this format that parse: a box with a size, a record with a size in it, and an offset of a trailer.
    fn parts_parsed(input: &[u8]) -> usize {
        let number = |at: usize, width, big_endian| {
            Some(Encoding { width, big_endian }.read(input.get(at..at + width)?) as usize)
        };
        let has = |at: Option<usize>, byte| at.and_then(|at| input.get(at)) == Some(&byte);
        let box_end = number(2, 4, true).map(|size| 2 + size);
        let record_end = number(6, 1, false).map(|size| 7 + size).filter(|&end| Some(end) < box_end);
        usize::from(has(number(0, 2, false), b'T'))
            + usize::from(has(box_end, b'B'))
            + usize::from(has(record_end, b'R'))
    }

    #[test]
    fn nested_sizes_and_an_offset_are_found() {
        let input = b"\x0e\0\0\0\0\x0a\x03abcRxBxT";
        assert_eq!(parts_parsed(input), 3);
        let run = |changed: &[u8]| Continue::<(), _>(3 - parts_parsed(changed));
        let mut search = Search { input, max_len: 4096, edges: 3, run, fields: SizeFields::default() };
        assert_eq!(search.find_all(), Continue(()));
        let mut fields = search.fields;
        let mut longer = input.to_vec();
        fields.resize(&mut longer, 8..8, 100);
        assert_eq!(parts_parsed(&longer), 3, "{fields:?}");
    }
}
