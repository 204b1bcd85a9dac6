//! Turns shares of the time into whole cores, which builds hold in turns.

/// A build's first turn lasts at most this many seconds, so that 200 targets on 2 cores have all run in five minutes.
const FIRST_TURN: f64 = 2.0;
/// The shortest turn. It is the first one if no build need ever be started again.
const MIN_TURN: f64 = 0.25;
/// A later turn lasts this part of the run's age, within the limits that follow.
const TURN_BY_AGE: f64 = 0.02;
const LATER_TURNS: (f64, f64) = (1.0, 120.0);
/// A build that must be started again gets this many times as long as its start takes.
const TURN_BY_START: f64 = 15.0;

/// The facts of a run that set the length of its turns.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// The cores that it may use.
    pub cores: usize,
    /// The builds of all its targets.
    pub builds: usize,
    /// How many of those may wait with their processes in memory, and so go on at no cost.
    pub waiting_room: usize,
    /// The seconds since it began.
    pub age: f64,
    /// The seconds that it will last, which may be infinite.
    pub length: f64,
}

impl Run {
    /// The seconds of a build's first turn. All first turns together take at most a third of the run.
    pub fn first_turn(&self) -> f64 {
        if self.builds <= self.cores + self.waiting_room {
            return MIN_TURN;
        }
        (self.length * self.cores as f64 / (3 * self.builds) as f64).clamp(MIN_TURN, FIRST_TURN)
    }

    /// The seconds of a later turn, for a build that needs `start` seconds to get back to where it was.
    pub fn later_turn(&self, start: f64) -> f64 {
        let usual = (TURN_BY_AGE * self.age).clamp(LATER_TURNS.0.min(self.first_turn()), LATER_TURNS.1);
        usual.max((TURN_BY_START * start).min(self.length / 4.0))
    }
}

/// How soon a build must get a core, whatever its share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only its share counts.
    #[default]
    None,
    /// It has not run yet, though another build of its target will have.
    FirstOfBuild,
    /// Its target has not run yet.
    FirstOfTarget,
    /// It may take a core in the middle of another build's turn.
    Now,
}

/// What one build asks for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Claim {
    /// Its share of the time.
    pub share: f64,
    /// The most cores that it can use. A build that cannot run has 0.
    pub most_cores: usize,
    /// How soon it must get a core.
    pub urgency: Urgency,
    /// The seconds that its next turn would last.
    pub turn: f64,
    /// Whether it has yet to run its first input, so that its turn has not begun.
    pub is_starting: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Account {
    /// The core-seconds by which the build is behind its share.
    credit: f64,
    cores: usize,
    turn_left: f64,
}

/// The cores that each build holds, and what it is owed.
#[derive(Debug, Clone)]
pub struct Schedule(Vec<Account>);

impl Schedule {
    /// Makes a schedule for so many `builds`, of which none has a core yet.
    pub fn new(builds: usize) -> Self {
        Self(vec![Account::default(); builds])
    }

    /// The cores that `build` holds.
    pub fn cores(&self, build: usize) -> usize {
        self.0[build].cores
    }

    /// The core-seconds by which `build` is behind its share. The build with the least will wait longest.
    pub fn credit(&self, build: usize) -> f64 {
        self.0[build].credit
    }

    /// Accounts for the `seconds` since the last call, and gives out the cores of the turns that have ended.
    pub fn advance(&mut self, run: Run, seconds: f64, claims: &[Claim]) {
        self.charge(seconds, claims);
        let is_urgent = |claim: &Claim| claim.urgency == Urgency::Now && claim.most_cores > 0;
        let must_yield =
            self.0.iter().zip(claims).any(|(account, claim)| is_urgent(claim) && account.cores == 0);
        for (account, claim) in self.0.iter_mut().zip(claims) {
            let is_over = account.turn_left <= 0.0 || must_yield && !is_urgent(claim);
            account.cores = if is_over { 0 } else { account.cores.min(claim.most_cores) };
        }
        let held: usize = self.0.iter().map(|account| account.cores).sum();
        for _ in held..run.cores {
            let rank = |(account, claim): &(&mut Account, &Claim)| {
                let missing = claim.share * run.cores as f64 - account.cores as f64;
                let urgency = if account.cores == 0 { claim.urgency } else { Urgency::None };
                (urgency, account.credit + missing * run.later_turn(0.0))
            };
            let able =
                self.0.iter_mut().zip(claims).filter(|(account, claim)| account.cores < claim.most_cores);
            // Of equal claims the first wins.
            let best = able.reduce(|best, other| if rank(&other) > rank(&best) { other } else { best });
            let Some((account, claim)) = best else { break };
            if account.cores == 0 {
                account.turn_left = claim.turn;
            }
            account.cores += 1;
        }
    }

    /// Charges each build for its cores, and credits that time to the builds by their shares. A build that waits for its
    /// first turn, or cannot run, saves nothing up.
    fn charge(&mut self, seconds: f64, claims: &[Claim]) {
        let share = |claim: &Claim| match claim.urgency {
            Urgency::None | Urgency::Now if claim.most_cores > 0 => claim.share,
            _ => 0.0,
        };
        let shares: f64 = claims.iter().map(share).sum();
        let used = seconds * self.0.iter().map(|account| account.cores).sum::<usize>() as f64;
        for (account, claim) in self.0.iter_mut().zip(claims) {
            if shares > 0.0 {
                account.credit += used * share(claim) / shares - seconds * account.cores as f64;
            }
            account.turn_left -= if claim.is_starting { 0.0 } else { seconds };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(share: f64) -> Claim {
        Claim { share, most_cores: usize::MAX, turn: 1.0, ..Claim::default() }
    }

    fn run(cores: usize, builds: usize) -> Run {
        Run { cores, builds, waiting_room: 0, age: 0.0, length: f64::INFINITY }
    }

    fn held(schedule: &Schedule) -> Vec<usize> {
        schedule.0.iter().map(|account| account.cores).collect()
    }

    #[test]
    fn each_build_gets_its_share_of_any_number_of_cores_and_none_is_idle() {
        let claims = [claim(0.6), claim(0.3), Claim { turn: 7.0, ..claim(0.09) }, claim(0.01)];
        for cores in [1, 2, 3, 64] {
            let mut schedule = Schedule::new(claims.len());
            let mut used = [0; 4];
            for _ in 0..4000 {
                schedule.advance(run(cores, 4), 0.25, &claims);
                assert_eq!(held(&schedule).iter().sum::<usize>(), cores);
                used.iter_mut().zip(held(&schedule)).for_each(|(used, cores)| *used += cores);
            }
            for (used, claim) in used.into_iter().zip(claims) {
                let share = used as f64 / (4000 * cores) as f64;
                assert!((share - claim.share).abs() < 0.008, "{cores} cores: {share} for {}", claim.share);
            }
        }
    }

    #[test]
    fn a_turn_ends_early_only_for_a_build_that_cannot_run_or_cannot_wait() {
        let with = |urgency| Claim { urgency, ..claim(0.0) };
        for (seconds, first, second, expected) in [
            (0.5, claim(1.0), with(Urgency::FirstOfTarget), [2, 0]),
            (1.0, claim(1.0), with(Urgency::FirstOfTarget), [1, 1]),
            (9.0, Claim { is_starting: true, ..claim(1.0) }, with(Urgency::FirstOfTarget), [2, 0]),
            (0.5, claim(1.0), with(Urgency::Now), [1, 1]),
            (0.5, Claim { most_cores: 0, ..claim(1.0) }, claim(0.0), [0, 2]),
            (0.5, Claim { most_cores: 1, ..claim(1.0) }, Claim::default(), [1, 0]),
        ] {
            let mut schedule = Schedule::new(2);
            schedule.advance(run(2, 2), 0.0, &[claim(1.0), Claim::default()]);
            schedule.advance(run(2, 2), seconds, &[first, second]);
            assert_eq!(held(&schedule), expected, "{seconds} s, {first:?}, {second:?}");
        }
    }

    #[test]
    fn turns_are_short_enough_for_all_to_run_and_long_enough_to_pay_for_a_start() {
        for (builds, age, length, start, first, later) in [
            (200, 0.0, f64::INFINITY, 0.0, 2.0, 1.0),
            (7, 0.0, f64::INFINITY, 0.0, 0.25, 0.25),
            (8, 0.0, 6.0, 0.0, 0.5, 0.5),
            (200, 0.0, 6.0, 0.0, 0.25, 0.25),
            (8, 1000.0, 28800.0, 0.0, 2.0, 20.0),
            (8, 20000.0, 28800.0, 0.0, 2.0, 120.0),
            (8, 1000.0, 28800.0, 10.0, 2.0, 150.0),
            (8, 10.0, 100.0, 10.0, 2.0, 25.0),
        ] {
            let run = Run { cores: 2, builds, waiting_room: 5, age, length };
            assert_eq!((run.first_turn(), run.later_turn(start)), (first, later), "{run:?}");
        }
    }
}
