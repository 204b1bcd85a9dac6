//! Kraken's observers and stages under LibAFL's own scheduler, executor and event manager. It ends at a crash, which
//! it saves in `crashes`.

use libafl::corpus::{InMemoryCorpus, OnDiskCorpus};
use libafl::events::SimpleEventManager;
use libafl::executors::{ExitKind, InProcessExecutor};
use libafl::feedbacks::CrashFeedback;
use libafl::inputs::BytesInput;
use libafl::monitors::NopMonitor;
use libafl::schedulers::QueueScheduler;
use libafl::state::StdState;
use libafl::{Error, Evaluator, Fuzzer, StdFuzzer, feedback_or};
use libafl_bolts::rands::StdRand;
use libafl_bolts::tuples::tuple_list;
use libafl_kraken::coverage::{EdgeFeedback, EdgeObserver, RegionFeedback, RegionObserver};
use libafl_kraken::instrumentation;
use libafl_kraken::stages::{Budget, MutationStage, SolveStage, Traced, TrimStage};

unsafe extern "C" {
    fn parse(data: *const u8, size: usize);
}

fn harness(input: &BytesInput) -> ExitKind {
    let bytes: &[u8] = input.as_ref();
    // SAFETY: the target only reads the bytes.
    unsafe { parse(bytes.as_ptr(), bytes.len()) };
    ExitKind::Ok
}

fn main() -> Result<(), Error> {
    let observers = tuple_list!(
        EdgeObserver::new(instrumentation::counters()),
        RegionObserver::new(instrumentation::marks())
    );
    let (mut feedback, mut objective) = (feedback_or!(EdgeFeedback, RegionFeedback), CrashFeedback::new());
    let crashes = OnDiskCorpus::no_meta("crashes")?;
    let mut state =
        StdState::new(StdRand::new(), InMemoryCorpus::new(), crashes, &mut feedback, &mut objective)?;
    let mut fuzzer = StdFuzzer::new(QueueScheduler::new(), feedback, objective);
    let mut events = SimpleEventManager::new(NopMonitor::new());
    let executor = InProcessExecutor::builder()
        .harness(harness)
        .observers(observers)
        .fuzzer(&mut fuzzer)
        .state(&mut state)
        .event_mgr(&mut events)
        .build()?;
    let mut executor = Traced::new(executor)?.with_comparisons();

    let budget = Budget::new()?;
    let mut stages = tuple_list!(
        TrimStage::new(budget.clone()),
        SolveStage::new(budget.clone()),
        MutationStage::new(instrumentation::tokens(), budget)?,
    );
    fuzzer.add_input(&mut state, &mut executor, &mut events, BytesInput::new(b"a longer seed".into()))?;
    fuzzer.fuzz_loop(&mut stages, &mut executor, &mut state, &mut events)
}
