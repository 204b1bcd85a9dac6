//! One fuzzing process, with the parts and parameters that LibAFL's FuzzBench example chooses.

use std::time::Duration;

use libafl::corpus::{InMemoryOnDiskCorpus, OnDiskCorpus};
use libafl::events::{LlmpRestartingEventManager, ProgressReporter};
use libafl::executors::{ExitKind, InProcessExecutor, ShadowExecutor};
use libafl::feedbacks::{CrashFeedback, MaxMapFeedback, TimeFeedback};
use libafl::inputs::BytesInput;
use libafl::mutators::{
    HavocScheduledMutator, I2SRandReplace, StdMOptMutator, Tokens, havoc_mutations, tokens_mutations,
};
use libafl::observers::{CanTrack, HitcountsMapObserver, TimeObserver};
use libafl::schedulers::powersched::PowerSchedule;
use libafl::schedulers::{IndexesLenTimeMinimizerScheduler, StdWeightedScheduler};
use libafl::stages::{CalibrationStage, ShadowTracingStage, StdMutationalStage, StdPowerMutationalStage};
use libafl::state::StdState;
use libafl::{Error, Fuzzer, HasMetadata, StdFuzzer, feedback_or};
use libafl_bolts::rands::StdRand;
use libafl_bolts::shmem::StdShMem;
use libafl_bolts::tuples::{Merge, tuple_list};
use libafl_targets::{
    CmpLogObserver, libfuzzer_initialize, libfuzzer_test_one_input, std_edges_map_observer,
};

use crate::Settings;
use crate::segments::Recorded;

type State = StdState<InMemoryOnDiskCorpus<BytesInput>, BytesInput, StdRand, OnDiskCorpus<BytesInput>>;
type Manager = LlmpRestartingEventManager<(), BytesInput, State, StdShMem, Recorded>;

/// LibAFL's own loop reports every 15 s, too seldom to count the executions of a short trial.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
const MOPT_MAX_STACK_POWER: usize = 7;
const MOPT_SWARMS: usize = 5;

/// The compiler pass's tokens and the dictionary's.
fn tokens(settings: &Settings) -> Result<Tokens, Error> {
    let mut tokens = libafl_targets::autotokens()?;
    if let Some(dictionary) = &settings.dictionary {
        tokens.add_from_file(dictionary)?;
    }
    Ok(tokens)
}

fn run_harness(input: &BytesInput) -> ExitKind {
    // SAFETY: the harness only reads the slice, and the executor catches its crashes.
    unsafe { libfuzzer_test_one_input(input.as_ref()) };
    ExitKind::Ok
}

/// Fuzzes for ever. `restored` is the state that the previous process saved when it crashed or hung.
pub fn fuzz(settings: &Settings, restored: Option<State>, mut manager: Manager) -> Result<(), Error> {
    // SAFETY: this is the edge map's only observer.
    let edges = HitcountsMapObserver::new(unsafe { std_edges_map_observer("edges") }).track_indices();
    let time = TimeObserver::new("time");
    let novelty = MaxMapFeedback::new(&edges);
    let calibrate = CalibrationStage::new(&novelty);
    let mut keep = feedback_or!(novelty, TimeFeedback::new(&time));
    let mut crashed = CrashFeedback::new();

    let mut state = match restored {
        Some(state) => state,
        None => {
            let queue = InMemoryOnDiskCorpus::no_meta(settings.work.join("queue"))?;
            let crashes = OnDiskCorpus::no_meta(settings.work.join("crashes"))?;
            let mut state = StdState::new(StdRand::new(), queue, crashes, &mut keep, &mut crashed)?;
            state.add_metadata(tokens(settings)?);
            state
        }
    };

    let mutations = havoc_mutations().merge(tokens_mutations());
    let havoc: StdPowerMutationalStage<_, _, BytesInput, _, _, _> = StdPowerMutationalStage::new(
        StdMOptMutator::new(&mut state, mutations, MOPT_MAX_STACK_POWER, MOPT_SWARMS)?,
    );
    let input_to_state =
        StdMutationalStage::new(HavocScheduledMutator::new(tuple_list!(I2SRandReplace::new())));
    let mut stages = tuple_list!(calibrate, ShadowTracingStage::new(), input_to_state, havoc);

    let weighted = StdWeightedScheduler::with_schedule(&mut state, &edges, Some(PowerSchedule::fast()));
    let mut fuzzer = StdFuzzer::new(IndexesLenTimeMinimizerScheduler::new(&edges, weighted), keep, crashed);

    // SAFETY: called once in this process, before the first input.
    unsafe { libfuzzer_initialize(&std::env::args().take(1).collect::<Vec<_>>()) };
    let plain = InProcessExecutor::builder()
        .harness(run_harness)
        .observers(tuple_list!(edges, time))
        .timeout(settings.timeout)
        // Nobody reads the dump, and writing it would slow every restart.
        .crashdump(false)
        .fuzzer(&mut fuzzer)
        .state(&mut state)
        .event_mgr(&mut manager)
        .build()?;
    let mut executor = ShadowExecutor::new(plain, tuple_list!(CmpLogObserver::new("cmplog", true)));

    if state.must_load_initial_inputs() {
        let seeds = std::slice::from_ref(&settings.seeds);
        state.load_initial_inputs(&mut fuzzer, &mut executor, &mut manager, seeds)?;
    }
    loop {
        fuzzer.fuzz_one(&mut stages, &mut executor, &mut state, &mut manager)?;
        manager.maybe_report_progress(&mut state, REPORT_INTERVAL)?;
    }
}
