//! Charges each round to its role, and chooses the role for the next.
//!
//! All state is in the worker's counters. So a round that ends its process is charged too, with the restart after it.

use std::sync::atomic::Ordering::Relaxed;

use kraken_os::clock::ticks;
use kraken_policy::bandit::ArmStats;
use kraken_policy::roles::{Role, Turns, own_shares};

use super::connection::ManagerConnection;
use crate::launcher::messages::scoring_tag;
use crate::launcher::shm::worker::bump;

/// A run that may not read the clock charges this many ticks for each execution.
const TICKS_PER_EXECUTION: u64 = 100_000;
/// No round is charged more ticks than this, since the campaign may have been suspended in it.
const MAX_ROUND_COST: u64 = 100_000_000_000;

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
        bump(&counters.roles[role as usize].executions, pulls);
        bump(&counters.roles[role as usize].ticks, spent);

        let cost = if is_repeatable { pulls * TICKS_PER_EXECUTION } else { spent.min(MAX_ROUND_COST) } as f64;
        let yields = self.campaign_shm.record_work(role, ArmStats { pulls: pulls as f64, cost, reward: 0.0 });
        let credits = counters.role_credits.each_ref().map(|bits| f64::from_bits(bits.load(Relaxed)));
        let mut turns = Turns { role, credits };
        turns.advance(cost, own_shares(yields.shares(allowed), self.index(), self.campaign_shm.workers()));
        for (bits, credit) in counters.role_credits.iter().zip(turns.credits) {
            bits.store(credit.to_bits(), Relaxed);
        }
        counters.role.store(turns.role as u64, Relaxed);
        (role, cost)
    }

    /// Takes the index of the next of so many `inputs` that no worker has scored for `role`, if one is left.
    pub fn next_to_score(&self, role: Role, inputs: usize) -> Option<usize> {
        let scored = self.campaign_shm.scored(role);
        let next = |index: u64| (index < inputs as u64).then_some(index + 1);
        next(scored.load(Relaxed))?;
        self.unguarded(|| scored.fetch_update(Relaxed, Relaxed, next).ok().map(|index| index as usize))
    }

    /// The role for whose scores the present import is run, if it is such a one.
    pub fn role_of_import(&self) -> Option<Role> {
        self.import.get().and_then(|tag| Role::ALL.into_iter().find(|&role| scoring_tag(role) == tag))
    }

    /// Records that the seed at `index` has passed without a new feature, and may still hold a best score.
    pub fn mark_spare_seed(&self, index: usize) {
        self.campaign_shm.spare_seeds().claim(index / 32, 1 << (index % 32));
    }

    /// Whether any worker has marked the seed at `index`.
    pub fn is_spare_seed(&self, index: usize) -> bool {
        self.campaign_shm.spare_seeds().get(index / 32) >> (index % 32) & 1 != 0
    }

    /// The role of the present round.
    pub fn role(&self) -> Role {
        self.shm.role()
    }
}
