//! A stock LibAFL fuzzer in which only the scheduler is Kraken's. It ends at a crash, which it saves in `crashes`.

use libafl::corpus::{InMemoryCorpus, OnDiskCorpus};
use libafl::events::SimpleEventManager;
use libafl::executors::{ExitKind, InProcessExecutor};
use libafl::feedbacks::{CrashFeedback, MaxMapFeedback, TimeFeedback};
use libafl::inputs::BytesInput;
use libafl::monitors::NopMonitor;
use libafl::mutators::{HavocScheduledMutator, havoc_mutations};
use libafl::observers::{CanTrack, HitcountsMapObserver, TimeObserver};
use libafl::stages::StdMutationalStage;
use libafl::state::StdState;
use libafl::{Error, Evaluator, Fuzzer, StdFuzzer, feedback_or};
use libafl_bolts::rands::StdRand;
use libafl_bolts::tuples::tuple_list;
use libafl_kraken::scheduler::{AntColonyScheduler, Rule};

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
    // SAFETY: this is the map's only observer.
    let edges =
        HitcountsMapObserver::new(unsafe { libafl_targets::std_edges_map_observer("edges") }).track_indices();
    let time = TimeObserver::new("time");
    let mut feedback = feedback_or!(MaxMapFeedback::new(&edges), TimeFeedback::new(&time));
    let (mut objective, crashes) = (CrashFeedback::new(), OnDiskCorpus::no_meta("crashes")?);
    let mut state =
        StdState::new(StdRand::new(), InMemoryCorpus::new(), crashes, &mut feedback, &mut objective)?;

    // The one line that differs.
    let scheduler = AntColonyScheduler::new(Rule::Tuned);

    let mut fuzzer = StdFuzzer::new(scheduler, feedback, objective);
    let mut events = SimpleEventManager::new(NopMonitor::new());
    let mut executor = InProcessExecutor::builder()
        .harness(harness)
        .observers(tuple_list!(edges, time))
        .fuzzer(&mut fuzzer)
        .state(&mut state)
        .event_mgr(&mut events)
        .build()?;
    let mut stages = tuple_list!(StdMutationalStage::new(HavocScheduledMutator::new(havoc_mutations())));
    fuzzer.add_input(&mut state, &mut executor, &mut events, BytesInput::new(b"seed".into()))?;
    fuzzer.fuzz_loop(&mut stages, &mut executor, &mut state, &mut events)
}
