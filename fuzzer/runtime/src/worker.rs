//! The target as a campaign's worker.

use std::convert::Infallible;

use anyhow::Result;
use kraken_campaign::Campaign;
use kraken_campaign::config::worker_config::{Mode, WorkerConfig};
use kraken_campaign::worker::{self, Instrumentation};
use kraken_targets::known_leaks::KnownLeaks;
use libafl_kraken::instrumentation;
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::mutators::CustomMutator;
use libafl_kraken::scores::ScoreTable;

use crate::harness::arguments::Arguments;
use crate::harness::fault::{self, WORKER_STATUSES};
use crate::harness::mutator::Mutator;
use crate::harness::slow_start::SlowStart;
use crate::harness::{Callback, LibFuzzerHarness, shim};
use crate::start_command::StartCommand;

pub(crate) fn run(
    connection: &ManagerConnection,
    arguments: Arguments,
    callback: Callback,
    campaign: Campaign,
) -> Result<Infallible> {
    let config = WorkerConfig::of(connection)?;
    if connection.needs_exec()? {
        let start_command = StartCommand::of_this_process()?;
        return Ok(worker::supervise_command(connection, &config, || Ok(start_command.command()))?);
    }
    let mode = config.mode.clone();
    if !matches!(mode, Mode::LibFuzzer { .. }) {
        shim::keep_stderr();
    }
    let limits = config.limits;
    let prepare = move || match &mode {
        Mode::LibFuzzer { streams, close_fd_mask, signals, .. } => {
            for (theirs, ours) in streams.iter().flatten().zip([libc::STDOUT_FILENO, libc::STDERR_FILENO]) {
                // SAFETY: the manager left these open for this purpose alone.
                unsafe {
                    libc::dup2(*theirs, ours);
                    libc::close(*theirs);
                }
            }
            fault::silence(*close_fd_mask);
            fault::catch_signals(signals, WORKER_STATUSES, limits);
        }
        Mode::Harness(_) | Mode::Program { .. } => shim::trace_crashes(),
    };
    let mut harness = LibFuzzerHarness::new(arguments, callback, config.checks, Box::new(prepare));
    harness.slow_start = Some(SlowStart::new()?);
    harness.leak_check.known = Some(KnownLeaks(connection.campaign_shm.harness_cells()));
    let own_connection = connection.clone();
    harness.leak_check.request_restart = Some(Box::new(move || own_connection.request_restart()));
    let own_connection = connection.clone();
    harness.before_check = Box::new(move || own_connection.report_checking());
    let instrumentation = Instrumentation {
        counters: instrumentation::counters(),
        marks: instrumentation::marks(),
        scores: ScoreTable::of_this_process(),
        tokens: instrumentation::tokens(),
        mutator: Mutator::of_target().map(|mutator| Box::new(mutator) as Box<dyn CustomMutator>),
    };
    Ok(worker::run(connection, &config.supervision(), config, Box::new(harness), instrumentation, campaign)?)
}
