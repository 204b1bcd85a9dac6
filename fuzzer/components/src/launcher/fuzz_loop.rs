//! The loop that every fuzz process runs: first the seeds, and then one round after another.
//!
//! Kraken's own workers and those of an [`AdaptiveLauncher`](crate::launcher::AdaptiveLauncher) differ only in their
//! [`WorkerHooks`].

use libafl::corpus::Corpus;
use libafl::inputs::Input;
use libafl::schedulers::RemovableScheduler;
use libafl::state::HasRand;
use libafl::{Error, Evaluator, Fuzzer, HasScheduler};
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, generic_hash_std};

use super::llmp::client::EventState;
use super::supervisor::{Supervision, supervise};
use super::worker::WorkerEvents;

/// The three values that LibAFL passes to every stage, beside the event manager.
#[derive(Debug)]
pub struct FuzzerParts<Z, E, S> {
    /// The scheduler and the feedbacks.
    pub fuzzer: Z,
    /// The executor, which must run each input within [`supervised`](super::worker::ManagerConnection::supervised).
    pub executor: E,
    /// The corpus, the random numbers and the metadata.
    pub state: S,
}

/// What one kind of worker adds to the loop. The methods are listed in the order in which they are first called.
///
/// `P` is its [`FuzzerParts`], and `EM` is its event manager.
pub trait WorkerHooks<I, P, EM> {
    /// Runs in the supervisor before it forks, once the broadcast has been imported.
    fn before_fork(&mut self, _parts: &mut P, _events: &mut EM) -> Result<(), Error> {
        Ok(())
    }

    /// Prepares the target in a new fuzz process.
    fn initialise(&mut self, _parts: &mut P) -> Result<(), Error> {
        Ok(())
    }

    /// The seed that has this index, if there are that many. All workers must have the same seeds.
    fn seed(&self, index: usize) -> Option<I>;

    /// Runs once all workers have finished the seeds.
    fn after_seeds(&mut self, _parts: &mut P) {}

    /// Turns the bytes that the manager has queued for import into an input.
    fn decode_import(&self, _bytes: Vec<u8>) -> Option<I> {
        None
    }

    /// Runs if no input has been kept. It must add one to the corpus, or return an error.
    fn on_empty_corpus(&mut self, parts: &mut P) -> Result<(), Error>;

    /// Runs before the scheduler picks an input.
    fn before_round(&mut self, _parts: &mut P, _events: &mut EM) -> Result<(), Error> {
        Ok(())
    }

    /// Runs after the stages. Returns the mean pheromone for the status, if it is known.
    fn after_round(&mut self, _parts: &mut P, _events: &mut EM) -> Result<Option<f64>, Error> {
        Ok(None)
    }

    /// Runs when a fuzz process ends without a failure.
    fn finish(&mut self, _parts: &mut P) {}
}

/// Becomes the supervisor of a worker, whose fuzz processes run the `stages` until the manager stops them. Each derives
/// its own random numbers from `random_seed`.
pub fn fuzz_under_supervision<I, H, Z, ST, E, S>(
    events: WorkerEvents<I, S>,
    supervision: &Supervision,
    hooks: H,
    parts: FuzzerParts<Z, E, S>,
    stages: ST,
    random_seed: u64,
) -> !
where
    I: Input + HasLen,
    H: WorkerHooks<I, FuzzerParts<Z, E, S>, WorkerEvents<I, S>>,
    S: EventState<I> + HasRand,
    Z: Fuzzer<E, WorkerEvents<I, S>, I, S, ST>
        + Evaluator<E, WorkerEvents<I, S>, I, S>
        + HasScheduler<I, S, Scheduler: RemovableScheduler<I, S>>,
{
    // The supervisor's copy of the fuzzer imports the broadcast, so that the next fuzz process has the whole corpus.
    let catch_up = |(hooks, parts, _): &mut (H, FuzzerParts<Z, E, S>, ST),
                    events: &mut WorkerEvents<I, S>| {
        events.import(&mut parts.fuzzer, &mut parts.state)?;
        hooks.before_fork(parts, events)
    };
    supervise(events, supervision, (hooks, parts, stages), catch_up, |(hooks, parts, stages), events| {
        let connection = events.connection.clone();
        let process = (random_seed, connection.index, connection.process_number());
        parts.state.rand_mut().set_seed(generic_hash_std(&process));
        let evaluate = |parts: &mut FuzzerParts<Z, E, S>, events: &mut WorkerEvents<I, S>, input: I| {
            events.import(&mut parts.fuzzer, &mut parts.state)?;
            let (_, kept) =
                parts.fuzzer.evaluate_input(&mut parts.state, &mut parts.executor, events, &input)?;
            Ok::<_, Error>(kept.is_some())
        };
        let mut fuzz = || -> Result<(), Error> {
            hooks.initialise(parts)?;
            connection.report_initialised();
            while let Some(seed) = hooks.seed(connection.next_seed()?) {
                evaluate(parts, events, seed)?;
            }
            events.finish_seeds()?;
            hooks.after_seeds(parts);
            loop {
                let mut run = |bytes| match hooks.decode_import(bytes) {
                    Some(input) => evaluate(parts, events, input),
                    None => Ok(false),
                };
                connection.run_imports(|bytes| run(bytes).map(drop))?;
                connection.run_slow_lane(run)?;
                events.import(&mut parts.fuzzer, &mut parts.state)?;
                if parts.state.corpus().is_empty() {
                    hooks.on_empty_corpus(parts)?;
                }
                hooks.before_round(parts, events)?;
                parts.fuzzer.fuzz_one(stages, &mut parts.executor, &mut parts.state, events)?;
                let mean_pheromone = hooks.after_round(parts, events)?;
                events.send_user_stats(false)?;
                connection.report_round(parts.state.corpus().count(), mean_pheromone)?;
            }
        };
        let result = fuzz();
        hooks.finish(parts);
        // The process is ending, so only the first error matters.
        _ = events.send_user_stats(true);
        result
    })
}
