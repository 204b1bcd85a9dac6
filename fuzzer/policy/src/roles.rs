//! Decides what each worker does once plain fuzzing finds little.
//!
//! [`Yields`] divides the campaign's time among the roles, [`own_shares`] divides that among the workers, and [`Turns`]
//! tells one worker which role to take next. Costs are in processor ticks.

use serde::{Deserialize, Serialize};

use crate::bandit::{ArmStats, time_shares};

/// One way of fuzzing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// The worker runs all stages on the whole corpus.
    #[default]
    Plain,
    /// The worker fuzzes a random part of the corpus, as if the other inputs had never been found.
    Subset,
}

/// One value for each role, in the order of [`Role::ALL`].
pub type PerRole<T> = [T; Role::ALL.len()];

impl Role {
    /// Every role.
    pub const ALL: [Self; 2] = [Self::Plain, Self::Subset];

    /// The role's name on the command line and in the status.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What the role does, in a few words.
    pub const fn purpose(self) -> &'static str {
        match self {
            Self::Plain => "all stages on the whole corpus",
            Self::Subset => "starts again from a random part of the corpus",
        }
    }
}

/// The reward for a new finding, where an input with a new edge earns 1.
pub const FINDING_REWARD: f64 = 5.0;
/// The share of the time that does not depend on what the roles have found.
const EXPLORATION: f64 = 0.3;
/// Work counts with this power of the campaign's age when it was done, so work at half the age counts an eighth.
const FORGETTING: i32 = 3;
/// Plain fuzzing has slowed once a reward takes this many executions.
const SLOW_EXECUTIONS: f64 = 100_000.0;
/// It has also slowed once a reward takes this many ticks, and at least the second number of executions.
const SLOW_TICKS: f64 = 3e9;
const MIN_SLOW_EXECUTIONS: f64 = 1000.0;
/// A worker changes its role once another is this many ticks further behind its share.
const TURN: f64 = 1e9;
/// No role is owed, or owes, more than this many ticks.
const MAX_CREDIT: f64 = 100.0 * TURN;

/// What each role has lately cost and found, in all workers together.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Yields {
    /// The statistics of each role. A pull is one execution.
    pub roles: PerRole<ArmStats>,
    /// The cost of all work so far.
    pub age: f64,
}

impl Yields {
    /// Adds some `work` of `role`, and lets all earlier work count for less.
    pub fn record(&mut self, role: Role, work: ArmStats) {
        let kept = if work.cost > 0.0 { (self.age / (self.age + work.cost)).powi(FORGETTING) } else { 1.0 };
        self.roles = self.roles.map(|stats| stats.faded(kept));
        self.roles[role as usize] = self.roles[role as usize] + work;
        self.age += work.cost;
    }

    /// The share of the time that the plain role has in any case. It is 1 until that role has slowed, and then falls with its yield.
    fn least_plain_share(&self) -> f64 {
        let ArmStats { pulls, cost, reward } = self.roles[Role::Plain as usize];
        let effort = (pulls / SLOW_EXECUTIONS).max((cost / SLOW_TICKS).min(pulls / MIN_SLOW_EXECUTIONS));
        ((reward + 1.0) / effort).min(1.0)
    }

    /// Divides the time among the `allowed` roles, of which there must be one. They compete for what the plain role leaves.
    pub fn shares(&self, allowed: &[Role]) -> PerRole<f64> {
        let arms: Vec<ArmStats> = allowed.iter().map(|&role| self.roles[role as usize]).collect();
        let reserved = if allowed.contains(&Role::Plain) { self.least_plain_share() } else { 0.0 };
        let mut shares = PerRole::default();
        shares[Role::Plain as usize] = reserved;
        for (&role, share) in allowed.iter().zip(time_shares(&arms, EXPLORATION)) {
            shares[role as usize] += (1.0 - reserved) * share;
        }
        shares
    }
}

/// Returns how `worker`, which is one of so many `workers`, divides its own time, so that all together keep the `shares`.
///
/// The roles are laid end to end, and each worker gets an equal piece. So most of many workers keep one role.
pub fn own_shares(shares: PerRole<f64>, worker: usize, workers: usize) -> PerRole<f64> {
    let workers = workers.max(worker + 1) as f64;
    let mut end = -(worker as f64);
    shares.map(|share| {
        let start = end;
        end += share * workers;
        end.clamp(0.0, 1.0) - start.clamp(0.0, 1.0)
    })
}

/// The turns in which one worker takes its roles.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Turns {
    /// The role whose turn it is.
    pub role: Role,
    /// The ticks by which each role is behind its share.
    pub credits: PerRole<f64>,
}

impl Turns {
    /// Charges the present role with `cost`, and passes the turn on if that is due under the worker's own `shares`.
    pub fn advance(&mut self, cost: f64, shares: PerRole<f64>) {
        /// A smaller share is an error of rounding.
        const MIN_SHARE: f64 = 1e-9;
        self.credits[self.role as usize] -= cost;
        for (credit, share) in self.credits.iter_mut().zip(shares) {
            let counts = share > MIN_SHARE && credit.is_finite();
            *credit = if counts { (*credit + share * cost).clamp(-MAX_CREDIT, MAX_CREDIT) } else { 0.0 };
        }
        let credit = |role: &Role| match shares[*role as usize] > MIN_SHARE {
            true => self.credits[*role as usize] + if *role == self.role { TURN } else { 0.0 },
            false => f64::NEG_INFINITY,
        };
        self.role = Role::ALL.into_iter().max_by(|a, b| credit(a).total_cmp(&credit(b))).unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: f64 = 3e9;

    /// Runs one worker for some `seconds` at `speed` executions a second. `rate` gives a role's rewards for each second,
    /// at a time. Returns each role's share of the last tenth.
    fn simulate(seconds: u32, speed: f64, rate: impl Fn(Role, f64) -> f64) -> PerRole<f64> {
        const ROUNDS_PER_SECOND: u32 = 20;
        let length = 1.0 / f64::from(ROUNDS_PER_SECOND);
        let rounds = seconds * ROUNDS_PER_SECOND;
        let mut yields = Yields::default();
        let mut turns = Turns::default();
        let mut used = PerRole::<f64>::default();
        for round in 0..rounds {
            let reward = rate(turns.role, f64::from(round) * length) * length;
            yields.record(turns.role, ArmStats { pulls: speed * length, cost: SECOND * length, reward });
            if round >= rounds - rounds / 10 {
                used[turns.role as usize] += 1.0 / f64::from(rounds / 10);
            }
            turns.advance(SECOND * length, own_shares(yields.shares(&Role::ALL), 0, 1));
        }
        used
    }

    #[test]
    fn the_plain_role_has_all_the_time_until_it_slows() {
        for (speed, rate, is_alone) in
            [(1e5, 5.0, true), (1e6, 5.0, false), (1e4, 0.2, false), (10.0, 0.05, true), (10.0, 0.0, false)]
        {
            let plain = simulate(3000, speed, |_, _| rate)[0];
            assert_eq!(plain > 0.999, is_alone, "{speed} {rate} {plain}");
        }
    }

    #[test]
    fn time_goes_to_the_role_that_has_lately_paid_and_none_starves() {
        let rate = |role, time| match role {
            Role::Plain if time < 500.0 => 1000.0 / (1.0 + time * time),
            Role::Subset if time < 500.0 => 0.5,
            Role::Plain => 0.05,
            Role::Subset => 0.0,
        };
        for (seconds, best) in [(500, Role::Subset), (5000, Role::Plain)] {
            let used = simulate(seconds, 1e4, rate);
            assert!(used[best as usize] > 0.5 && used.iter().all(|&share| share > 0.001), "{used:?}");
        }
    }

    #[test]
    fn only_the_allowed_roles_get_time() {
        let fresh = Yields::default();
        assert_eq!(fresh.shares(&[Role::Plain]), [1.0, 0.0]);
        assert_eq!(fresh.shares(&[Role::Subset]), [0.0, 1.0]);
        let mut turns = Turns::default();
        turns.advance(0.0, fresh.shares(&[Role::Subset]));
        assert_eq!(turns.role, Role::Subset);
    }

    #[test]
    fn most_of_several_workers_keep_one_role() {
        for (worker, workers, expected) in [
            (0, 1, [0.375, 0.625]),
            (0, 4, [1.0, 0.0]),
            (1, 4, [0.5, 0.5]),
            (2, 4, [0.0, 1.0]),
            (3, 0, [0.0, 1.0]),
        ] {
            assert_eq!(own_shares([0.375, 0.625], worker, workers), expected);
        }
    }
}
