//! What a worker needs of the code under test.

use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::RawMap;
use libafl_kraken::mutators::CustomMutator;
use libafl_kraken::scores::ScoreTable;
use libafl_kraken::shim::Section;
use libafl_kraken::stages::Tokens;

/// The code under test: a function in this process, or a program behind its fork server.
pub trait Harness {
    /// It is called in the supervisor before each fork. The harness may do there what its fuzz processes would repeat.
    fn before_fork(&mut self) {}

    /// Prepares the harness. It is called in each fuzz process, since it may start threads.
    fn initialise(&mut self);

    /// Runs one input. Returns false if the harness wants it kept out of the corpus. A failure ends the process.
    fn run(&mut self, input: &[u8]) -> bool;

    /// Like [`Self::run`], and logs the comparisons in `log`, which is empty.
    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool;

    /// The most bytes of stack that the last execution used.
    fn stack_depth(&self) -> usize;

    /// A map that the target has gained, if there is one that this has not yet returned. It is called after
    /// every execution.
    fn late_map(&mut self) -> Option<LateMap>;

    /// It is called when a fuzz process ends without a failure.
    fn finish(&mut self) {}
}

/// The counters or the marks of a library that was loaded after the start.
#[derive(Debug)]
pub struct LateMap {
    /// A name that is the same in every worker.
    pub name: Vec<u8>,
    /// Whether it holds counters or marks.
    pub section: Section,
    /// Its memory.
    pub map: RawMap,
}

impl LateMap {
    /// The name of a map of the module at `path`. The `number` tells apart those that have one path.
    pub fn name(path: &[u8], number: usize) -> Vec<u8> {
        [path, &number.to_le_bytes()].concat()
    }
}

/// What a target brings with it.
pub struct Instrumentation {
    /// Each module's edge counters.
    pub counters: Vec<RawMap>,
    /// Each module's region marks.
    pub marks: Vec<RawMap>,
    /// The table of its scores.
    pub scores: &'static ScoreTable,
    /// Its constant strings.
    pub tokens: Tokens,
    /// Its own mutator or crossover.
    pub mutator: Option<Box<dyn CustomMutator>>,
}
