//! A project's targets as a table, for a terminal and for the report.

use kraken_workdir::metrics::{CORPUS, EDGES, FINDINGS, SECONDS, SPEED, TOTAL_EDGES};
use kraken_workdir::{BuildStatus, State, TargetStatus};

/// The names of the columns. `TIME` is that of all the target's workers together.
pub(crate) const HEAD: [&str; 8] =
    ["TARGET", "STATE", "TIME", "SPEED", "EDGES", "FINDINGS", "CORPUS", "BUILDS"];

/// The cells of `target`, in the order of [`HEAD`].
pub(crate) fn row(TargetStatus { name, state, builds, status }: &TargetStatus) -> [String; HEAD.len()] {
    let build = |build: &BuildStatus| match build.state {
        State::Failed => format!("{} failed", build.name),
        _ if builds.len() == 1 || status.worker_seconds <= 0.0 => build.name.clone(),
        _ => format!("{} {:.0}%", build.name, 100.0 * build.worker_seconds / status.worker_seconds),
    };
    let mean_speed =
        if status.worker_seconds > 0.0 { status.executions as f64 / status.worker_seconds } else { 0.0 };
    let is_running = *state == State::Running;
    [
        name.clone(),
        if is_running { format!("{} {}", status.workers, state.word()) } else { state.word().into() },
        SECONDS.format(status.worker_seconds),
        SPEED.format(if is_running { status.executions_per_second } else { mean_speed }),
        format!("{} of {}", EDGES.show(status), TOTAL_EDGES.show(status)),
        FINDINGS.show(status),
        CORPUS.show(status),
        Vec::from_iter(builds.iter().map(build)).join(", "),
    ]
}

/// A line for each build of `targets` that could not be fuzzed.
pub(super) fn errors(targets: &[TargetStatus]) -> impl Iterator<Item = String> {
    let builds =
        targets.iter().flat_map(|target| target.builds.iter().map(move |build| (&target.name, build)));
    builds.filter_map(|(name, build)| {
        Some(format!(
            "{name} ({}) could not be fuzzed: {}",
            build.name,
            kraken_os::text::gist(build.error.as_ref()?)
        ))
    })
}
