//! Starts and ends the managers of the builds.

use std::process::ExitStatus;

use anyhow::Result;
use kraken_workdir::WorkDir;
use log::debug;

use super::Coordinator;
use crate::plan::CampaignOptions;
use crate::project::decisions::{End, USAGE_STATUS, judge_end};
use crate::project::manager_process::ManagerProcess;
use crate::project::member::Live;
use crate::protocol::{Assignment, Order};

impl Coordinator<'_> {
    pub(super) fn set_cores(&mut self, build: usize, cores: usize) {
        let member = &mut self.members[build];
        match &mut member.live {
            Some(live) if live.cores != cores && !live.is_ending => {
                debug!("{} has {cores} cores", member.title);
                live.cores = cores;
                live.process.order(Order::Cores(cores));
            }
            None if cores > 0 => {
                if let Err(error) = self.start(build, cores) {
                    self.on_unasked_end(build, format!("{error:#}"));
                }
            }
            _ => {}
        }
    }

    fn start(&mut self, build: usize, cores: usize) -> Result<()> {
        let member = &self.members[build];
        let target = &self.plan.targets[member.target];
        let main_folder = &self.members[self.targets[member.target].builds.start].folder;
        // Every build reads the corpus there, whichever starts first.
        if WorkDir::open(main_folder).is_err() {
            WorkDir::acquire(main_folder)?;
        }
        let mut job = self.plan.job(target, member.build.path.clone(), member.folder.clone());
        job.spec.seeds.extend((!member.is_main).then(|| main_folder.into()));
        // The coordinator decides when the run ends.
        job.options = CampaignOptions {
            time: None,
            plateau: None,
            stop_on_finding: false,
            runs: member.runs_left(),
            // A manager that starts again must not repeat its choices.
            seed: job.options.seed.map(|seed| seed.wrapping_add(member.starts)),
            ..job.options
        };
        let assignment = Assignment {
            job,
            cores,
            is_main: member.is_main,
            has_other_builds: target.builds.len() > 1,
            is_first_start: member.starts == 0,
            credentials: self.plan.credentials.clone(),
        };
        debug!("starting {} on {cores} cores", member.title);
        let process = ManagerProcess::spawn(assignment, build, &self.messages)?;
        let member = &mut self.members[build];
        member.live = Some(Live::new(process, cores));
        member.starts += 1;
        member.unsent = None;
        Ok(())
    }

    /// Ends the managers that will wait longest, if more are waiting than there is `room` for. One that is still starting would lose that.
    pub(super) fn end_waiting_managers(&mut self, room: usize) {
        let is_waiting = |live: &Live| live.cores == 0 && live.progress.has_started;
        let mut waiting: Vec<usize> = (0..self.members.len())
            .filter(|&build| self.members[build].active().is_some_and(is_waiting))
            .collect();
        waiting.sort_by(|&a, &b| self.schedule.credit(b).total_cmp(&self.schedule.credit(a)));
        for &build in waiting.iter().skip(room) {
            self.members[build].live.iter_mut().for_each(|live| live.stop(false));
        }
    }

    pub(super) fn on_end(&mut self, build: usize) {
        let member = &mut self.members[build];
        let Some(Live { process, is_ending, error, notes, .. }) = member.live.take() else { return };
        member.notes.extend(notes);
        self.router.on_end(member.target, build);
        let ended = process.wait();
        let status = ended.as_ref().ok().and_then(ExitStatus::code);
        let is_done = is_ending || member.runs_left() == Some(0);
        if status != Some(0) {
            self.report_for(build, false);
        }
        // A start that fails for lack of space may work later, which this shows.
        if error.is_some() && status != Some(USAGE_STATUS) {
            self.save(true);
        }
        let may_recover = self.outage.is_some() && !self.must_stop;
        let how = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
        let verdict = judge_end(status, error.is_some(), is_done, may_recover);
        let reason = error.unwrap_or_else(|| format!("its manager has ended ({how})"));
        match verdict {
            End::Done => {}
            End::Signalled if !self.members[build].count_unasked_end() => {}
            End::Signalled | End::Unasked => self.on_unasked_end(build, reason),
            End::Failed { is_usage } => self.give_up(build, reason, is_usage),
        }
    }

    fn on_unasked_end(&mut self, build: usize, reason: String) {
        if self.outage.is_some() && self.members.iter().any(|member| member.live.is_some()) {
            self.note(format!(
                "warning: {}: {reason}. It waits until the folder can be written",
                self.members[build].title
            ));
        } else if self.members[build].count_unasked_end() {
            self.give_up(build, reason, false);
        } else {
            self.note(format!("warning: {}: {reason}, and is started again", self.members[build].title));
        }
    }

    fn give_up(&mut self, build: usize, reason: String, is_usage: bool) {
        self.note(format!(
            "warning: {} cannot be fuzzed, and is left out: {reason}",
            self.members[build].title
        ));
        self.members[build].fail(reason, is_usage);
    }
}
