//! An engine for `tests/programs/added.c`. The variable `ADDED` lists the components to add, with commas between.

use kraken_campaign::{Campaign, Events, Executor, Fuzzer, State};
use libafl::corpus::{Corpus, CorpusId};
use libafl::feedbacks::MaxMapFeedback;
use libafl::inputs::BytesInput;
use libafl::mutators::{ByteRandMutator, I2SRandReplace, TokenInsert};
use libafl::observers::{CanTrack, StdMapObserver};
use libafl::schedulers::powersched::PowerSchedule;
use libafl::schedulers::{
    IndexesLenTimeMinimizerScheduler, RemovableScheduler, Scheduler, StdWeightedScheduler,
};
use libafl::stages::{Restartable, Stage};
use libafl::state::{HasCorpus, HasCurrentTestcase};
use libafl::{Error, Evaluator};
use libafl_bolts::tuples::MatchName;

kraken_runtime::engine!(std::env::var("ADDED").unwrap_or_default().split(',').fold(Campaign::new(), add));

fn add(campaign: Campaign, component: &str) -> Campaign {
    match component {
        "" => campaign,
        "map" => campaign.observer(levels().track_indices(), MaxMapFeedback::new),
        "i2s" => campaign.mutator(I2SRandReplace::new()),
        "tokens" => campaign.mutator(TokenInsert::new()),
        "bytes" => campaign.mutator(ByteRandMutator::new()),
        "wasteful" => campaign.stage(Wasteful),
        "first" => campaign.scheduler(|_, _| FirstSeed { evaluations: 0 }),
        "weighted" => campaign.scheduler(|state, edges| {
            let weighted = StdWeightedScheduler::with_schedule(state, edges, Some(PowerSchedule::fast()));
            IndexesLenTimeMinimizerScheduler::new(&edges.clone().track_indices(), weighted)
        }),
        unknown => panic!("there is no component {unknown}"),
    }
}

fn levels() -> StdMapObserver<'static, u8, false> {
    unsafe extern "C" {
        static mut levels: [u8; 4];
    }
    // SAFETY: the map is static, and the target writes it only while it runs.
    unsafe { StdMapObserver::from_mut_ptr("levels", (&raw mut levels).cast(), 4) }
}

/// Runs the picked input many more times than a round of Kraken's stages would, and so finds nothing.
struct Wasteful;

impl Stage<Executor, Events, State, Fuzzer> for Wasteful {
    fn perform(
        &mut self,
        fuzzer: &mut Fuzzer,
        executor: &mut Executor,
        state: &mut State,
        events: &mut Events,
    ) -> Result<(), Error> {
        let input = state.current_input_cloned()?;
        (0..30_000).try_for_each(|_| fuzzer.evaluate_input(state, executor, events, &input).map(drop))
    }
}

impl Restartable<State> for Wasteful {
    fn should_restart(&mut self, _: &mut State) -> Result<bool, Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut State) -> Result<(), Error> {
        Ok(())
    }
}

/// Always picks the first seed, which follows the empty input. At each pick it writes to a file how many executions it has been told of.
struct FirstSeed {
    evaluations: u64,
}

impl RemovableScheduler<BytesInput, State> for FirstSeed {}

impl Scheduler<BytesInput, State> for FirstSeed {
    fn on_add(&mut self, _: &mut State, _: CorpusId) -> Result<(), Error> {
        Ok(())
    }

    fn on_evaluation<OT: MatchName>(&mut self, _: &mut State, _: &BytesInput, _: &OT) -> Result<(), Error> {
        self.evaluations += 1;
        Ok(())
    }

    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        std::fs::write("evaluations", self.evaluations.to_string())?;
        state.corpus().ids().nth(1).ok_or_else(|| Error::empty("no seed was kept"))
    }

    fn set_current_scheduled(&mut self, state: &mut State, id: Option<CorpusId>) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
    }
}
