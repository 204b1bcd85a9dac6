//! The observer of region marks, and the feedback that records them.
//!
//! A *region* is a part of a function's control-flow graph with one entry and one exit. `kraken-cc` gives
//! each a *mark*, which is a byte that the target sets when it enters the region.

use libafl::corpus::Testcase;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::observers::Observer;
use libafl::{Error, HasMetadata};
use libafl_bolts::tuples::MatchName;
use serde::{Deserialize, Serialize};

use super::RawMap;
use super::feedback::observer;
use super::ids::IdSet;

/// Test case metadata that holds the regions which an input enters.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Regions(pub IdSet);

libafl_bolts::impl_serdeany!(Regions);

/// An observer of the single-entry single-exit (SESE) regions that an execution enters.
///
/// It clears the region marks before each execution. The marks are read only for inputs that are kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[doc(alias("SESE", "region coverage"))]
pub struct RegionObserver {
    /// Each module's marks with the number of their first region, sorted by that number.
    #[serde(skip)]
    marks: Vec<(usize, RawMap)>,
}

impl RegionObserver {
    /// Observes the marks of every module. The regions are numbered in the order of `marks`.
    pub fn new(marks: Vec<RawMap>) -> Self {
        let firsts = marks.iter().scan(0, |next, map| Some(std::mem::replace(next, *next + map.len)));
        Self { marks: firsts.zip(marks.iter().copied()).collect() }
    }

    /// Adds `map` to the observed marks. Its regions are numbered from `first`.
    #[doc(hidden)]
    pub fn attach(&mut self, first: usize, map: RawMap) {
        self.marks.push((first, map));
        self.marks.sort_by_key(|&(first, _)| first);
    }

    /// The regions that the last execution entered.
    #[doc(hidden)]
    pub fn regions(&self) -> Regions {
        let mut regions = Vec::new();
        for (first, map) in &self.marks {
            regions.extend(memchr::memchr_iter(1, map.bytes()).map(|index| (first + index) as u32));
        }
        Regions(regions.into_iter().collect())
    }
}

impl<I, S> Observer<I, S> for RegionObserver {
    #[inline]
    fn pre_exec(&mut self, _state: &mut S, _input: &I) -> Result<(), Error> {
        self.marks.iter_mut().for_each(|(_, map)| map.bytes_mut().fill(0));
        Ok(())
    }
}

named!(RegionObserver, "regions");

/// A feedback that stores the [`RegionObserver`]'s regions in each test case, as `TimeFeedback` stores the
/// time.
///
/// It never finds an input interesting, so combine it with another feedback by `feedback_or!`.
#[derive(Debug, Clone, Copy, Default)]
#[doc(alias("SESE", "region coverage"))]
pub struct RegionFeedback;

impl<S> StateInitializer<S> for RegionFeedback {}

impl<EM, I, OT: MatchName, S> Feedback<EM, I, OT, S> for RegionFeedback {
    fn append_metadata(
        &mut self,
        _state: &mut S,
        _manager: &mut EM,
        observers: &OT,
        testcase: &mut Testcase<I>,
    ) -> Result<(), Error> {
        testcase.add_metadata(observer(observers, "regions").map(RegionObserver::regions)?);
        Ok(())
    }
}

named!(RegionFeedback, "regions");
