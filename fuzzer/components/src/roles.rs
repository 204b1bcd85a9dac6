//! Charges each round to its role, and chooses the role for the next.
//!
//! The launcher knows a role only as a [`Label`]. All state is in the worker's counters. So a round that ends its process is charged too, with the restart after it.

use std::sync::atomic::Ordering::Relaxed;

use kraken_os::clock::ticks;
use kraken_policy::bandit::ArmStats;
use kraken_policy::roles::{FINDING_REWARD, Role, Turns, Yields, own_shares};
use libafl::inputs::BytesInput;

use crate::arm_stats::SharedArmStats;
use crate::launcher::manager::Launcher;
use crate::launcher::messages::Label;
use crate::launcher::shm::learned::Learned;
use crate::launcher::shm::worker::bump;
use crate::launcher::worker::ManagerConnection;

/// A run that may not read the clock charges this many ticks for each execution.
const TICKS_PER_EXECUTION: u64 = 100_000;
/// No round is charged more ticks than this, since the campaign may have been suspended in it.
const MAX_ROUND_COST: u64 = 100_000_000_000;

/// The role of the rounds that have `label`.
pub fn role_of(label: Label) -> Role {
    const _: () = assert!(Role::ALL.len() == Label::COUNT);
    Role::ALL[label.index()]
}

/// Adds some `work` of `role` to the yields in the first worker's table, and returns them. This takes no lock. Two updates at
/// the same moment lose one, which the estimates can bear.
fn record_work(learned: &Learned, role: Role, work: ArmStats) -> Yields {
    /// The cost of this arm of the table is the campaign's age. The roles' arms follow it.
    const AGE: usize = 0;
    let table = SharedArmStats(learned.labels());
    let mut yields =
        Yields { age: table.get(AGE).cost, roles: std::array::from_fn(|role| table.get(AGE + 1 + role)) };
    yields.record(role, work);
    table.put(AGE, ArmStats { cost: yields.age, ..ArmStats::default() });
    (AGE + 1..).zip(yields.roles).for_each(|(arm, stats)| table.put(arm, stats));
    yields
}

impl Launcher<BytesInput> {
    /// Credits `role` with a new finding, which earns it more of the time.
    pub fn reward_for_finding(&self, role: Role) {
        record_work(&self.learned(), role, ArmStats { reward: FINDING_REWARD, ..ArmStats::default() });
    }
}

impl ManagerConnection {
    /// Charges the last round, and returns its role and its cost. Then chooses one of the `allowed` roles for the next.
    pub fn take_turn(&self, allowed: &[Role], is_repeatable: bool) -> (Role, f64) {
        let counters = self.shm.counters();
        let role = self.role();
        let now = ticks();
        let executions = counters.executions.load(Relaxed);
        let started = counters.round_started.swap(now, Relaxed);
        let executions_before = counters.executions_before_round.swap(executions, Relaxed);
        let (pulls, spent) = match started {
            0 => (0, 0),
            _ => (executions.saturating_sub(executions_before), now.saturating_sub(started)),
        };
        bump(&counters.labels[role as usize].executions, pulls);
        bump(&counters.labels[role as usize].ticks, spent);

        let cost = if is_repeatable { pulls * TICKS_PER_EXECUTION } else { spent.min(MAX_ROUND_COST) } as f64;
        let learned = self.campaign_shm.learned();
        let reward = counters.finds_in_round.swap(0, Relaxed).min(pulls) as f64;
        if reward > 0.0 {
            record_work(&learned, role, ArmStats { reward, ..ArmStats::default() });
        }
        let yields = record_work(&learned, role, ArmStats { pulls: pulls as f64, cost, reward: 0.0 });
        let credits = counters.label_cells.each_ref().map(|bits| f64::from_bits(bits.load(Relaxed)));
        let mut turns = Turns { role, credits };
        let workers = self.campaign_shm.header().workers.load(Relaxed) as usize;
        turns.advance(cost, own_shares(yields.shares(allowed), self.index, workers));
        for (bits, credit) in counters.label_cells.iter().zip(turns.credits) {
            bits.store(credit.to_bits(), Relaxed);
        }
        counters.label.store(turns.role as u64, Relaxed);
        (role, cost)
    }

    /// The role of the present round.
    pub fn role(&self) -> Role {
        role_of(self.shm.label())
    }
}
