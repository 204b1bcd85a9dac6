//! Works out what each build claims of the cores, from what its target has found and from where the run stands.

use std::ops::Range;

use kraken_policy::project::schedule::{Claim, Run, Urgency};
use kraken_policy::project::shares::{Yield, target_shares};

use super::member::Member;
use super::routing::Router;

/// A build that has a manager is given this many seconds to check the last inputs.
const LAST_CHECK_SECONDS: f64 = 0.4;
/// The last checks take at most this part of a run.
const MAX_LAST_CHECKS: f64 = 0.25;

/// The targets that cannot reach a change share this part of the time, if another can.
const AWAY_FROM_CHANGE: f64 = 0.03;

/// What decides one target's share.
#[derive(Debug)]
pub(super) struct TargetShare {
    /// The numbers of its builds. The first is the main one.
    pub builds: Range<usize>,
    pub weight: f64,
    pub found: Yield,
    /// Whether it reads its input from a real file at a fixed path, so that only one of its workers may run.
    pub is_serial: bool,
    /// Whether its harness can reach the change, once that is known.
    pub reaches_change: Option<bool>,
    /// The seconds for which it has been fuzzed since its last new edge or finding in this run.
    pub quiet_seconds: f64,
}

impl TargetShare {
    /// The numbers of the builds that have work left. The first of them is fuzzed most, and the others check its inputs.
    pub(super) fn able<'a>(&self, members: &'a [Member]) -> impl Iterator<Item = usize> + 'a {
        self.builds.clone().filter(|&build| members[build].has_work())
    }
}

/// The state of a run, as far as the claims depend on it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Situation<'a> {
    pub run: Run,
    pub targets: &'a [TargetShare],
    pub members: &'a [Member],
    pub router: &'a Router,
    /// The quiet seconds after which a target is done, which may be infinite.
    pub plateau: f64,
}

/// ASan finds the most bugs, so its build gets the most time.
fn build_weight(member: &Member) -> f64 {
    if member.build.name.contains("address") { 2.0 } else { 1.0 }
}

impl Situation<'_> {
    fn is_behind(&self, build: usize) -> bool {
        self.router.unchecked(build) > 0 || !self.members[build].has_been_seeded
    }

    /// Whether `target` is to get no more time, unless another target's input gives it something new.
    pub(super) fn is_done(&self, target: &TargetShare) -> bool {
        let mut able = target.able(self.members).peekable();
        able.peek().is_none()
            || target.quiet_seconds >= self.plateau && able.all(|build| !self.is_behind(build))
    }

    /// Each target's share of the time.
    fn shares(&self) -> Vec<f64> {
        let among = |is_away: bool| {
            let is_in = |target: &TargetShare| {
                !self.is_done(target) && (target.reaches_change == Some(false)) == is_away
            };
            target_shares(&Vec::from_iter(
                self.targets
                    .iter()
                    .map(|target| (if is_in(target) { target.weight } else { 0.0 }, target.found)),
            ))
        };
        let [near, away] = [false, true].map(among);
        let away_part = if near.iter().any(|&share| share > 0.0) {
            AWAY_FROM_CHANGE * away.iter().sum::<f64>()
        } else {
            1.0
        };
        near.iter().zip(away).map(|(near, away)| (1.0 - away_part) * near + away_part * away).collect()
    }

    /// Whether the rest of the run is needed to check the main builds' inputs on the others.
    pub(super) fn is_time_for_last_checks(&self) -> bool {
        let seconds_for = |target: &TargetShare| -> f64 {
            let is_finding =
                target.able(self.members).next().is_some_and(|main| self.members[main].is_running());
            let needed =
                target.able(self.members).skip(1).filter(|&build| is_finding || self.is_behind(build));
            needed.map(|build| LAST_CHECK_SECONDS + 1.5 * self.members[build].restart_seconds()).sum()
        };
        let needed = self.targets.iter().map(seconds_for).sum::<f64>() / self.run.cores as f64;
        let left = self.run.length - self.run.age;
        needed > 0.0
            && left.is_finite()
            && left <= (needed + LAST_CHECK_SECONDS).min(MAX_LAST_CHECKS * self.run.length)
    }

    /// Each build's claim. During the `last_checks`, a build whose inputs others check gets no core. Unless the run
    /// `may_start` managers, nor does a build that has none.
    pub(super) fn claims(&self, last_checks: bool, may_start: bool) -> Vec<Claim> {
        let mut claims = vec![Claim::default(); self.members.len()];
        for (target, share) in
            self.targets.iter().zip(self.shares()).filter(|(target, _)| !self.is_done(target))
        {
            let able: Vec<usize> = target.able(self.members).collect();
            let weights: Vec<f64> =
                able.iter().skip(1).map(|&build| build_weight(&self.members[build])).collect();
            for (&build, part) in able.iter().zip(target.found.build_shares(&weights)) {
                let member = &self.members[build];
                let is_lead = build == able[0];
                let is_available = if member.live.is_some() { member.active().is_some() } else { may_start };
                let most_cores = match () {
                    () if !is_available || last_checks && is_lead && able.len() > 1 && member.starts > 0 => 0,
                    () if target.is_serial => 1,
                    () => member.ceiling,
                };
                let urgency = match () {
                    () if member.starts == 0 && is_lead => Urgency::FirstOfTarget,
                    () if last_checks && !is_lead && self.is_behind(build) => Urgency::Now,
                    () if member.starts == 0 => Urgency::FirstOfBuild,
                    () => Urgency::None,
                };
                let turn = member.next_turn(self.run);
                claims[build] = Claim {
                    share: share * part,
                    most_cores,
                    urgency,
                    turn,
                    is_starting: member.is_starting(),
                };
            }
        }
        claims
    }
}
