//! A worker: Kraken's components around a harness.

mod added;
mod ascii;
mod builder;
#[allow(unsafe_code)]
mod downcast;
mod executor;
mod focus;
mod fuzzer;
mod harness;
mod hooks;
pub mod program;
mod roles;
mod selector;
mod stages;
mod subset;
mod types;

use std::process::Command;

use added::feedbacks::AddedFeedbacks;
pub use builder::Campaign;
pub use executor::Executor;
pub use fuzzer::Fuzzer;
pub use harness::{Harness, Instrumentation, LateMap};
use hooks::Hooks;
use libafl::corpus::InMemoryCorpus;
use libafl::state::HasMaxSize;
use libafl::{Error, StdFuzzer, feedback_or};
use libafl_bolts::rands::StdRand;
use libafl_bolts::tuples::tuple_list;
use libafl_kraken::coverage::edges::CostMetric;
use libafl_kraken::coverage::{EdgeObserver, RegionFeedback};
use libafl_kraken::launcher::supervisor::Supervision;
use libafl_kraken::launcher::supervisor::{supervise, supervise_by_exec};
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::launcher::worker::fuzz_loop::{FuzzLoop, FuzzerParts};
use libafl_kraken::launcher::worker::new_paths::NewPathFeedback;
use libafl_kraken::stages::added::AddedStage;
use libafl_kraken::stages::deferred_checks::CheckedEdgeFeedback;
use libafl_kraken::stages::libafl_metadata::provide_tokens;
use libafl_kraken::stages::slow_parents::SlowParents;
use libafl_kraken::stages::{
    Budget, ChecksumStage, ClimbStage, MutationStage, SizeFieldStage, SolveStage, SweepStage, TrimStage,
};
use selector::Selector;
use stages::Round;
use subset::Subset;
pub use types::{Events, Observers, State};

use crate::config::worker_config::WorkerConfig;

/// Supervises a worker whose fuzz processes are started by `command`. It returns only if that cannot be set up.
pub fn supervise_command(
    connection: &ManagerConnection,
    config: &WorkerConfig,
    command: impl Fn() -> std::io::Result<Command>,
) -> Result<std::convert::Infallible, Error> {
    let events = Events::new(connection.clone(), EdgeObserver::new(Vec::new()).seen())?;
    supervise_by_exec(events, &config.supervision(), command)
}

/// Works for the campaign behind `connection`. It returns only if the worker cannot be set up.
pub fn run(
    connection: &ManagerConnection,
    config: WorkerConfig,
    harness: Box<dyn Harness>,
    instrumentation: Instrumentation,
    campaign: Campaign,
) -> Result<std::convert::Infallible, Error> {
    let Instrumentation {
        counters,
        marks,
        scores,
        mut tokens,
        mut mutator,
        mutator_is_exclusive,
        runner,
        input_files,
    } = instrumentation;
    if config.only_ascii {
        mutator = Some(Box::new(ascii::Ascii(mutator)));
    }
    config.dictionary.iter().for_each(|entry| tokens.add_entry(entry));

    let cost_metric = if config.repeatable { CostMetric::Hits } else { CostMetric::Clock };
    let edges = EdgeObserver::new(counters).with_cost_metric(cost_metric);
    let edge_feedback = CheckedEdgeFeedback::new(connection.stability());
    let mut feedback = feedback_or!(
        edge_feedback.clone(),
        feedback_or!(RegionFeedback, NewPathFeedback::new(connection, config.queues_new_paths)),
        AddedFeedbacks::new(campaign.feedbacks)?
    );
    let mut state = State::new(
        StdRand::with_seed(0),
        InMemoryCorpus::new(),
        InMemoryCorpus::new(),
        &mut feedback,
        &mut (),
    )?;
    state.set_max_size(config.max_len);
    if !campaign.stages.is_empty() {
        provide_tokens(&mut state, &tokens);
    }
    let learned = connection.learned()?;
    let focus = focus::numbered(&config, &edges, connection);
    let selector = Selector::new(
        config.selection,
        campaign.scheduler,
        connection,
        learned.pheromones(),
        &mut state,
        &edges,
        focus.clone(),
    );
    let fuzzer = StdFuzzer::new(selector, feedback, ());
    let events = Events::new(connection.clone(), edges.seen())?;
    let executor = Executor::new(harness, connection.clone(), edges, marks, scores, campaign.observers)?;
    let subset = Subset::new(connection, focus)?;
    let budget = Budget::new()?
        .with_statistics(learned.stages())
        .with_claims(connection.claims())
        .with_subset_claims(subset.claims())
        .only_mutating(mutator_is_exclusive);
    let mut round = Round::new(connection.clone(), (!config.repeatable).then(SlowParents::new).transpose()?);
    round.push(ChecksumStage::new(budget.clone()));
    round.push(SizeFieldStage::new(budget.clone()));
    round.push(TrimStage::new(budget.clone()));
    round.push(SolveStage::new(budget.clone()));
    round.push(ClimbStage::new(budget.clone()));
    round.push(SweepStage::new(budget.clone()));
    round.push(
        MutationStage::new(tokens, budget.clone())?
            .with_statistics(learned.mutations())
            .with_seeds(connection.config().clone(), &config.seeds)
            .with_custom(mutator),
    );
    for (stage, repetition) in campaign.stages {
        round.push(AddedStage::new(stage, repetition, budget.clone(), edge_feedback.clone(), cost_metric));
    }
    let events = events.with_stage_names(budget.stage_names());
    let stages = tuple_list!(round);
    let supervision = Supervision { runner, input_files, ..config.supervision() };
    let fuzz_loop = FuzzLoop {
        connection: connection.clone(),
        random_seed: config.seed,
        hooks: Hooks { connection, config, budget, learned, subset },
        parts: FuzzerParts { fuzzer, executor, state },
        stages,
    };
    supervise(events, &supervision, fuzz_loop, FuzzLoop::catch_up, FuzzLoop::run)
}
