//! The yields of the roles, which all workers and the manager update.
//!
//! They take no lock. Two updates at the same moment lose one, which the estimates can bear.

use kraken_policy::bandit::ArmStats;
use kraken_policy::roles::{Role, Yields};

use super::campaign::CampaignShm;
use crate::arm_stats::SharedArmStats;

/// The cost of this arm of the table is the campaign's age. The roles' arms follow it.
const AGE: usize = 0;

impl CampaignShm {
    /// Adds some `work` of `role` to the yields, and returns them.
    pub(crate) fn record_work(&self, role: Role, work: ArmStats) -> Yields {
        let table = SharedArmStats::on(self.learned().roles());
        let mut yields =
            Yields { age: table.get(AGE).cost, roles: std::array::from_fn(|role| table.get(AGE + 1 + role)) };
        yields.record(role, work);
        table.put(AGE, ArmStats { cost: yields.age, ..ArmStats::default() });
        (AGE + 1..).zip(yields.roles).for_each(|(arm, stats)| table.put(arm, stats));
        yields
    }

    /// Credits `role` with a `reward`.
    pub(crate) fn reward(&self, role: Role, reward: f64) {
        self.record_work(role, ArmStats { reward, ..ArmStats::default() });
    }
}
