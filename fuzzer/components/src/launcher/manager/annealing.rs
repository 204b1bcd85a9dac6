//! Asks the policy for the number of workers, window by window.

use std::time::Instant;

use kraken_os::clock::ticks;
use kraken_policy::parallelism::{Decision, Fixed, Observation};
use libafl::inputs::Input;
use libafl_bolts::HasLen;

use super::Launcher;
use super::events::LauncherEvent;
use super::process::WorkerProcess;
use super::window::Window;
use crate::limits::MAX_WORKERS;

/// Logs the measurements of a window, and what the policy has made of them.
fn log_decision(window: &Observation, decision: &Decision) {
    let Observation { workers, seconds, counts, cpu_share } = *window;
    log::debug!(
        "annealing: {workers} -> {} workers ({}); in {seconds:.1} s: {} new, {} collisions, {} old, CPU share {}",
        decision.workers,
        decision.reason,
        counts.new,
        counts.collision,
        counts.old,
        cpu_share.map_or("unknown".into(), |share| format!("{share:.2}")),
    );
}

impl<I: Input + HasLen> Launcher<I> {
    /// The number of workers that the policy last chose.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// The policy's reason for that number, in plain words. It is empty before the first choice.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Changes the most workers that the policy may choose. It does not undo [`Self::fix_workers`].
    pub fn set_cap(&mut self, cap: usize) {
        self.wanted = self.plan.policy.set_cap(cap.clamp(1, self.most_workers));
        self.window = None;
    }

    /// Replaces the policy by one that keeps this many `workers`, for `reason`.
    pub fn fix_workers(&mut self, workers: usize, reason: &str) {
        self.wanted = workers.clamp(1, MAX_WORKERS);
        self.most_workers = self.wanted;
        self.plan.policy = Box::new(Fixed::new(self.wanted));
        self.reason = reason.into();
        self.window = None;
    }

    /// Closes the window if it is long enough, and asks the policy for the next number of workers. A new
    /// window opens only once exactly the wanted number of workers is fuzzing.
    pub(super) fn anneal(&mut self, now: Instant) {
        let started = ticks();
        let totals = self.totals();
        let window = self.window.take().and_then(|window| window.unbroken(now));
        let cpu = || self.active().map(WorkerProcess::cpu_time).sum();
        let seen = window.as_ref().and_then(|window| window.observation(totals, cpu));
        let settled = self.active().filter(|worker| worker.is_fuzzing()).count() == self.wanted;
        self.window = match window {
            Some(window) if seen.is_none() => Some(window),
            _ => settled.then(|| Window::open(now, self.wanted, totals, cpu())),
        };
        let mut global = self.broker.handler();
        if let Some(seen) = seen {
            let mut decision = self.plan.policy.step(&seen, &mut self.rand);
            decision.workers = decision.workers.clamp(1, MAX_WORKERS);
            log_decision(&seen, &decision);
            self.reason.clone_from(&decision.reason);
            if decision.workers != self.wanted {
                let from = std::mem::replace(&mut self.wanted, decision.workers);
                self.window = None;
                global.reports.push(LauncherEvent::Resized { from, decision });
            }
        }
        global.totals.annealing_ticks += ticks().saturating_sub(started);
    }
}
