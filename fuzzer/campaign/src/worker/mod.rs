//! A worker: Kraken's components around a harness.

mod added;
mod ascii;
mod builder;
#[allow(unsafe_code)]
mod downcast;
mod executor;
mod guide;
mod harness;
mod hooks;
pub mod program;
mod selector;
mod stages;
mod subset;
mod types;

use std::process::Command;

use added::feedbacks::AddedFeedbacks;
pub use builder::Campaign;
pub use executor::Executor;
pub use harness::{Harness, Instrumentation, LateMap};
use hooks::Hooks;
use libafl::corpus::InMemoryCorpus;
use libafl::state::HasMaxSize;
use libafl::{Error, StdFuzzer, feedback_and_fast, feedback_or};
use libafl_bolts::rands::StdRand;
use libafl_kraken::coverage::{CostMetric, EdgeFeedback, EdgeObserver, RegionFeedback};
use libafl_kraken::launcher::supervisor::{Supervision, supervise_by_exec};
use libafl_kraken::launcher::worker::{ManagerConnection, NewPathFeedback};
use libafl_kraken::launcher::{FuzzerParts, fuzz_under_supervision};
use libafl_kraken::stages::{
    AddedStage, Budget, ChecksumStage, DeferredChecks, Instrumented, MutationStage, NAMES, OptionStage,
    SizeFieldStage, SlowParents, SolveStage, StageRunner, TrimStage, provide_tokens,
};
use selector::{Choice, Selector};
use stages::{Round, boxed};
use subset::Subset;
pub use types::{Events, Fuzzer, Observers, State};

use crate::config::worker_config::WorkerConfig;

/// Supervises a worker whose fuzz processes are started by `command`. It returns only if that cannot be set up.
pub fn supervise_command(
    connection: &ManagerConnection,
    config: &WorkerConfig,
    command: impl Fn() -> std::io::Result<Command>,
) -> Result<std::convert::Infallible, Error> {
    let events = Events::new(connection.clone(), Default::default())?;
    supervise_by_exec(events, &config.supervision(), command)
}

/// Works for the campaign behind `connection`. It returns only if the worker cannot be set up.
pub fn run(
    connection: &ManagerConnection,
    supervision: &Supervision,
    mut config: WorkerConfig<'static>,
    harness: Box<dyn Harness>,
    instrumentation: Instrumentation,
    campaign: Campaign,
) -> Result<std::convert::Infallible, Error> {
    let Instrumentation { counters, marks, scores, mut tokens, mut mutator } = instrumentation;
    if config.only_ascii {
        mutator = Some(Box::new(ascii::Ascii(mutator)));
    }
    config.dictionary.iter().for_each(|entry| tokens.add_entry(entry));

    let mut edges = EdgeObserver::new(counters);
    edges.cost_metric = if config.repeatable { CostMetric::Hits } else { CostMetric::Clock };
    let checks = DeferredChecks::new(connection.campaign_shm.stability());
    let recorders = feedback_or!(RegionFeedback, NewPathFeedback::new(connection, config.queues_new_paths));
    let own_feedback = feedback_or!(feedback_and_fast!(EdgeFeedback, checks.clone()), recorders);
    let mut feedback = feedback_or!(own_feedback, AddedFeedbacks::new(campaign.feedbacks)?);
    let corpus = InMemoryCorpus::new;
    let mut state = State::new(StdRand::with_seed(0), corpus(), corpus(), &mut feedback, &mut ())?;
    state.set_max_size(config.max_len);
    if !campaign.stages.is_empty() {
        provide_tokens(&mut state, &tokens);
    }

    let learned = connection.learned()?;
    let guide = guide::numbered(&mut config, &edges, connection);
    let colony = |rule| connection.scheduler(rule, learned.pheromones(), guide.clone());
    let choice = Choice::new(config.selection, campaign.scheduler, colony, &mut state, &edges);
    let fuzzer = StdFuzzer::new(Selector::new(choice, connection), feedback, ());
    let mut events = Events::new(connection.clone(), edges.seen.clone())?;
    let mut executor = Executor::new(harness, connection.clone(), edges, marks, scores, campaign.observers)?;
    executor.records_mut().has_arguments = config.options.is_some();

    let subset = Subset::new(connection, guide, config.seeds.len())?;
    let only_mutates = mutator.as_ref().is_some_and(|mutator| mutator.is_exclusive());
    let claims = [connection.campaign_shm.claims(), subset.claims()];
    let budget = Budget::in_campaign(learned.stages(), claims, only_mutates)?;
    let options = config.options.clone().map(|options| (options, tokens.clone()));
    // The stages enter the budget's list in the order of the round.
    let mut stages = vec![
        boxed(ChecksumStage::new(budget.clone())),
        boxed(SizeFieldStage::new(budget.clone())),
        boxed(TrimStage::new(budget.clone())),
        boxed(SolveStage::new(budget.clone())),
        boxed(MutationStage::new(tokens, budget.clone())?.in_campaign(&learned, mutator)),
    ];
    stages.extend(options.map(|(options, tokens)| boxed(OptionStage::new(options, tokens, budget.clone()))));
    for (stage, repetition) in campaign.stages {
        let mut stage = AddedStage::<(Executor, Events, State, Fuzzer)>::new(
            stage,
            repetition,
            budget.clone(),
            checks.clone(),
        );
        stages.push(Box::new(move |fuzzer, executor, state, events| {
            stage.perform(&mut StageRunner::new(fuzzer, executor, state, events))
        }));
    }
    let slow_parents = (!config.repeatable).then(SlowParents::new).transpose()?;
    events.stage_names = budget.stage_names();
    assert_eq!(events.stage_names[..NAMES.len()], NAMES, "the stored statistics would get wrong names");

    let round = Round { connection: connection.clone(), stages, slow_parents };
    let seed = config.seed;
    let hooks = Hooks { connection, config, budget, learned, subset };
    let parts = FuzzerParts { fuzzer, executor, state };
    fuzz_under_supervision(events, supervision, hooks, parts, (round, ()), seed)
}
