//! The list of a fuzzer's stages, and how they divide the time among themselves.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;
use kraken_policy::bandit::{ArmStats, Share, is_within_share};
use kraken_policy::roles::Role;
use kraken_policy::slow;
use libafl::Error;

use super::claims::after_failed_solve;
use crate::arm_stats::SharedArmStats;
use crate::limits::MAX_STAGES;

/// The share of the time that is split evenly among the competing stages, whichever of them pays.
const EXPLORATION: f64 = 0.1;

/// Returns the most that a stage may spend on an input that takes `parent_cost`. The usual time is that of the quickest
/// of the `stages`, since one that has met slow executions would raise its own limit.
fn slice_of(stages: &[ArmStats], parent_cost: u64) -> f64 {
    let averages = stages.iter().filter(|stage| stage.pulls >= 1.0).map(|stage| stage.cost / stage.pulls);
    slow::slice(averages.reduce(f64::min).map_or(parent_cost, |average| average as u64)) as f64
}

#[derive(Debug, Clone, Copy)]
struct ListedStage {
    /// The stage's key under `strategies` in a campaign's status.
    name: &'static str,
    share: Share,
}

/// A stage scheduler: a multi-armed bandit that divides time among stages by the coverage that each finds.
///
/// It also records which stages have processed each input, so that none repeats its work. Clones share one
/// budget.
#[derive(Debug, Clone)]
#[doc(alias("bandit", "stage scheduler"))]
pub struct Budget {
    /// Each stage enters itself here when it is made. Its index is also its index in the statistics.
    stages: Rc<RefCell<Vec<ListedStage>>>,
    /// The worker's present role.
    role: Rc<Cell<Role>>,
    /// The statistics under each role.
    stats: Vec<SharedArmStats>,
    /// See [`Self::in_campaign`]. Without these cells, the claims are kept in the test cases.
    claims: Option<[SharedCells; 2]>,
    only_mutates: bool,
}

impl Budget {
    /// A budget for the stages of one fuzzer.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            stages: Rc::default(),
            role: Rc::default(),
            stats: Role::ALL.iter().map(|_| SharedArmStats::new(MAX_STAGES)).collect::<Result<_, _>>()?,
            claims: None,
            only_mutates: false,
        })
    }

    /// The budget of a campaign's worker. It keeps the statistics of the plain role in `statistics`. The `claims` on the
    /// campaign's inputs, and then those on the subset's, have one cell for each serial number.
    ///
    /// If `only_mutates`, no stage may claim an input, since their edits would spoil a custom mutator's format.
    #[doc(hidden)]
    pub fn in_campaign(
        statistics: SharedCells,
        claims: [SharedCells; 2],
        only_mutates: bool,
    ) -> Result<Self, Error> {
        let mut budget = Self { claims: Some(claims), only_mutates, ..Self::new()? };
        budget.stats[Role::Plain as usize] = SharedArmStats(statistics);
        Ok(budget)
    }

    /// Makes the stages work as `role` asks.
    #[doc(hidden)]
    pub fn set_role(&self, role: Role) {
        self.role.set(role);
    }

    fn stats(&self) -> &SharedArmStats {
        &self.stats[self.role.get() as usize]
    }

    /// The names in the list of stages, in the order of their indices.
    #[doc(hidden)]
    pub fn stage_names(&self) -> Vec<String> {
        self.stages.borrow().iter().map(|stage| stage.name.into()).collect()
    }

    /// Charges the stage at `index` for `ticks` that it could not charge itself, because its process ended.
    #[doc(hidden)]
    pub fn charge(&self, index: usize, ticks: u64) {
        self.stats().add(index.min(MAX_STAGES - 1), ArmStats { cost: ticks as f64, ..ArmStats::default() });
    }

    /// Takes in that a process has ended in the stage at `index`, on a child of the input that has this `serial` number.
    #[doc(hidden)]
    pub fn on_interrupted(&self, index: usize, serial: usize) {
        if self.stages.borrow().get(index).is_some_and(|stage| stage.name == super::solve::NAME)
            && let Some(word) = self.shared_claims().and_then(|claims| claims.all().get(serial))
        {
            _ = word.fetch_update(Relaxed, Relaxed, |word| Some(after_failed_solve(word)));
        }
    }

    /// The cells of the claims that hold in the present role, unless those are in the test cases.
    pub(super) fn shared_claims(&self) -> Option<&SharedCells> {
        self.claims.as_ref().map(|claims| &claims[usize::from(self.role.get() == Role::Subset)])
    }

    /// Enters a stage in the list. All stages that are entered like this under one `name` share one entry.
    pub(super) fn register(self, name: &'static str, share: Share) -> StageBudget {
        let listed = self.stages.borrow().iter().position(|stage| stage.name == name);
        match listed {
            Some(index) => StageBudget { budget: self, index },
            None => self.register_another(name, share),
        }
    }

    /// Gives a stage an entry of its own, even if another has the same `name`.
    pub(super) fn register_another(self, name: &'static str, share: Share) -> StageBudget {
        if self.stages.borrow().len() < MAX_STAGES {
            self.stages.borrow_mut().push(ListedStage { name, share });
        }
        let index = self.stages.borrow().len() - 1;
        StageBudget { budget: self, index }
    }
}

/// One stage's entry in a [`Budget`].
#[derive(Debug)]
pub(super) struct StageBudget {
    pub budget: Budget,
    index: usize,
}

impl StageBudget {
    /// Charges the stage for some work, and credits it with what that found.
    pub(super) fn spend(&self, work: ArmStats) {
        self.budget.stats().add(self.index, work);
    }

    /// The most that the stage may spend on one input. Executions can be a million times as slow as the average.
    pub(super) fn slice(&self, parent_cost: u64) -> f64 {
        let stats = self.budget.stats().faded(self.budget.stages.borrow().len());
        slice_of(&stats, parent_cost)
    }

    pub(super) fn role(&self) -> Role {
        self.budget.role.get()
    }

    /// Whether the stage is within its share of the time.
    pub(super) fn is_due(&self) -> bool {
        let stages = self.budget.stages.borrow();
        let stats = self.budget.stats().faded(stages.len());
        let arms: Vec<_> = stages.iter().map(|stage| stage.share).zip(stats).collect();
        is_within_share(&arms, self.index, EXPLORATION)
    }

    /// Whether the stage is within its share of the time, and stages other than havoc may make inputs.
    pub(super) fn may_edit(&self) -> bool {
        !self.budget.only_mutates && self.is_due()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stages_share_an_entry_by_name_unless_they_ask_for_their_own() {
        let budget = Budget::new().unwrap();
        let indices = [
            budget.clone().register("solve", Share::Earned).index,
            budget.clone().register("mutate", Share::Earned).index,
            budget.clone().register("solve", Share::Earned).index,
            budget.clone().register_another("added", Share::Earned).index,
            budget.clone().register_another("added", Share::Earned).index,
        ];
        assert_eq!(indices, [0, 1, 0, 2, 3]);
        assert_eq!(budget.stage_names(), ["solve", "mutate", "added", "added"]);
    }

    #[test]
    fn stages_past_the_limit_share_the_last_entry() {
        let budget = Budget::new().unwrap();
        let indices =
            (0..MAX_STAGES + 2).map(|_| budget.clone().register_another("added", Share::Earned).index);
        assert_eq!(indices.max(), Some(MAX_STAGES - 1));
    }

    #[test]
    fn a_stage_that_has_overspent_waits_for_the_others() {
        let budget = Budget::new().unwrap();
        let [first, second] = ["first", "second"].map(|name| budget.clone().register(name, Share::Earned));
        let work = |cost| ArmStats { pulls: 1.0, cost, reward: 0.0 };
        first.spend(work(100.0));
        assert!(!first.is_due() && second.is_due());
        second.spend(work(101.0));
        assert!(first.is_due() && !second.is_due());
    }

    #[test]
    fn slow_executions_in_one_stage_do_not_lengthen_a_slice() {
        let stage = |pulls, cost| ArmStats { pulls, cost, reward: 0.0 };
        for (stages, expected) in [
            ([stage(0.0, 0.0), stage(0.0, 0.0)], 3e9),
            ([stage(10.0, 1e6), stage(0.0, 0.0)], 3e8),
            ([stage(10.0, 1e6), stage(5.0, 1e10)], 3e8),
            ([stage(10.0, 100.0), stage(5.0, 1e10)], 6e7),
        ] {
            assert_eq!(slice_of(&stages, 1_000_000), expected);
        }
    }
}
