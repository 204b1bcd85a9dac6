//! Starts, parks and reaps the workers, so that the wanted number is running.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::{ClientId, HasLen};

use super::events::LauncherEvent;
use super::process::WorkerProcess;
use super::respawn::{CampaignProgress, RespawnState};
use super::{Launcher, Restart, decisions, shared_memory_error};
use crate::launcher::shm::worker::{WorkerCommand, WorkerShm};
use crate::launcher::supervisor::decisions::NEEDS_EXEC;
use crate::launcher::supervisor::reason_of;

/// One worker number, which a new worker takes when the last one has exited.
#[derive(Default)]
pub(super) struct WorkerSlot {
    pub worker: Option<WorkerProcess>,
    respawn: RespawnState,
}

/// Kills the worker that is LLMP's `client`, because it has damaged its channel.
pub(super) fn kill_client(slots: &mut [WorkerSlot], client: ClientId) {
    let mut workers = slots.iter_mut().flat_map(|slot| &mut slot.worker);
    if let Some(worker) = workers.find(|worker| worker.client == client) {
        worker.has_damaged_channel = true;
        _ = worker.end();
    }
}

impl<I: Input + HasLen> Launcher<I> {
    pub(super) fn workers(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.slots.iter().flat_map(|slot| &slot.worker)
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.workers().filter(|worker| worker.command == WorkerCommand::Run)
    }

    fn progress(&self) -> CampaignProgress {
        decisions::progress(self.totals().executions, self.active().map(|worker| worker.shm.executions()))
    }

    /// Starts, resumes, parks and retires workers until the wanted number is running. The newest are retired
    /// first.
    pub(super) fn resize(&mut self) {
        self.slots.resize_with(self.slots.len().max(self.wanted), WorkerSlot::default);
        self.campaign_shm.header().workers.store(self.wanted as u32, Relaxed);
        for index in 0..self.slots.len() {
            let is_wanted = decisions::is_wanted(index, self.wanted, self.is_paused);
            if let Some(worker) = &mut self.slots[index].worker {
                worker.set_wanted(is_wanted);
            } else if is_wanted
                && self.slots[index].respawn.may_start(Instant::now())
                && self.campaign_shm.has_runs_left()
            {
                match self.spawn(index) {
                    Ok(worker) => {
                        log::debug!("worker {index} has started, with supervisor {}", worker.pid());
                        self.slots[index].worker = Some(worker);
                    }
                    Err(error) => {
                        let text = format!("cannot start a worker: {}", reason_of(&error));
                        let progress = self.progress();
                        let report =
                            self.slots[index].respawn.on_failed_start(text, progress, Instant::now());
                        self.broker.handler().reports.extend(report);
                        break;
                    }
                }
            }
        }
        if !self.is_paused && self.active().next().is_none() && !self.campaign_shm.has_runs_left() {
            self.stop();
        }
    }

    fn spawn(&mut self, index: usize) -> Result<WorkerProcess, Error> {
        let command = (self.plan.command)(self.restart).map_err(|error| Error::runtime(error.to_string()))?;
        let (shm, shm_file) = WorkerShm::create().map_err(shared_memory_error)?;
        let client = self.broker.add_client(shm.clone());
        let [campaign_shm, broadcast, config] = &self.files;
        WorkerProcess::spawn(command, index, [campaign_shm, broadcast, config, &shm_file], shm, client)
            .or_else(|error| {
                self.disconnect(client)?;
                Err(Error::runtime(error.to_string()))
            })
    }

    /// Reads all that `client` has sent, and then forgets it.
    fn disconnect(&mut self, client: ClientId) -> Result<(), Error> {
        self.broker.remove_client(client, |client| kill_client(&mut self.slots, client))
    }

    /// Removes the workers that have ended, after reading all that they sent. `passed` is the time since the
    /// last call.
    pub(super) fn reap(&mut self, passed: Duration) -> Result<(), Error> {
        let overdue = self.stopping.is_some_and(|deadline| Instant::now() >= deadline);
        if overdue {
            self.slots.iter_mut().flat_map(|slot| &mut slot.worker).for_each(WorkerProcess::abort);
        }
        for index in 0..self.slots.len() {
            let Some(mut worker) =
                self.slots[index].worker.take_if(|worker| overdue || worker.has_ended(passed))
            else {
                continue;
            };
            let status = worker.end()?;
            log::debug!("worker {index} has ended ({status}) after {} executions", worker.shm.executions());
            if status.code() == Some(NEEDS_EXEC) {
                self.restart = Restart::Exec;
            }
            self.disconnect(worker.client)?;
            self.window = None;
            self.first_abandoned_seed = self.first_abandoned_seed.min(worker.last_seed().unwrap_or(u64::MAX));
            let allowed = worker.shm.header().batch_end.load(Relaxed);
            self.campaign_shm.return_runs(allowed.saturating_sub(worker.shm.executions()));
            self.broker.handler().totals.count_in(&worker.shm);
            self.orphan_reaper.kill_orphans(self.workers().map(WorkerProcess::pid));
            let progress = self.progress();
            let reports = &mut self.broker.handler().reports;
            reports.extend(self.slots[index].respawn.on_exit(
                worker.exited(status),
                progress,
                Instant::now(),
            ));
            if worker.has_damaged_channel {
                let warning = format!("worker {index} wrote over its channel, and is replaced");
                reports.push(LauncherEvent::Warning(warning));
            }
        }
        Ok(())
    }
}
