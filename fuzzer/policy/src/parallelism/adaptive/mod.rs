//! The default policy: simulated annealing on speed × p_new / (p_new + p_coll).

mod baseline;
mod budget;
mod finds;
mod trial;

use rand::{Rng, RngExt};

use self::baseline::Baseline;
use self::budget::Budget;
use self::finds::Finds;
use self::trial::{Trial, Verdict};
use super::{Decision, Observation, Parallelism};

/// Windows before the first trial, in which the noise and the CPU share become known.
const WARM_UP: u32 = 4;

/// Starts at the cap and moves to another count when a side-by-side trial favours it.
///
/// Trials have a budget, which is smallest when every worker already gets a whole CPU.
#[derive(Debug, Clone)]
pub struct Adaptive {
    cap: usize,
    current: usize,
    trial: Option<Trial>,
    /// What the last trial showed, in words.
    conclusion: Option<String>,
    /// Windows to wait before the next trial.
    wait: u32,
    /// The direction that is tried first.
    heading: Direction,
    schedule: Schedule,
    /// One for each [`Direction`], so that a failed step down never delays the way back up.
    budgets: [Budget; 2],
    baseline: Baseline,
    finds: Finds,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Direction {
    Down,
    Up,
}

impl Direction {
    fn reversed(self) -> Self {
        match self {
            Self::Down => Self::Up,
            Self::Up => Self::Down,
        }
    }
}

/// The cooling schedule.
#[derive(Debug, Clone, Copy)]
struct Schedule {
    /// The factor between the current count and a rival.
    ratio: f64,
    /// A tied rival that measured Δ < 0 is accepted with probability exp(Δ / temperature).
    temperature: f64,
    /// Windows between trials.
    pause: u32,
}

impl Schedule {
    const HOT: Self = Self { ratio: 2.0, temperature: 0.02, pause: 0 };

    fn cooled(self) -> Self {
        Self {
            ratio: self.ratio.sqrt().max(1.25),
            temperature: (0.8 * self.temperature).max(1e-4),
            pause: (self.pause + 2).min(60),
        }
    }

    /// After a clear win the optimum may be far off: take a longer step, and at once.
    fn warmed(self) -> Self {
        Self { ratio: self.ratio.powi(2).min(Self::HOT.ratio), pause: 0, ..self }
    }
}

impl Adaptive {
    /// A policy that runs at most `cap` workers.
    pub fn new(cap: usize) -> Self {
        let cap = cap.max(1);
        Self {
            cap,
            current: cap,
            trial: None,
            conclusion: None,
            wait: WARM_UP,
            heading: Direction::Down,
            schedule: Schedule::HOT,
            budgets: Default::default(),
            baseline: Baseline::default(),
            finds: Finds::default(),
        }
    }

    fn wanted(&self) -> usize {
        self.trial.as_ref().filter(|trial| trial.is_rivals_turn()).map_or(self.current, |trial| trial.rival)
    }

    /// Workers that each get a whole CPU seldom gain from being fewer.
    fn doubts(&self, direction: Direction) -> bool {
        direction == Direction::Down && self.baseline.busy()
    }

    /// The next count in `direction`, if there is one and the budget allows a trial of it.
    fn rival(&self, direction: Direction) -> Option<usize> {
        let scaled = |factor: f64| (self.current as f64 * factor).round() as usize;
        let rival = match direction {
            // A rare trial must be clear, and a long step stands out from the noise.
            Direction::Down if self.doubts(direction) => scaled(0.5).min(self.current - 1),
            Direction::Down => scaled(1.0 / self.schedule.ratio).min(self.current - 1),
            // Stopping just short of the cap would leave a step too small to measure.
            Direction::Up if scaled(self.schedule.ratio * 1.2) >= self.cap => self.cap,
            Direction::Up => scaled(self.schedule.ratio).max(self.current.saturating_add(1)),
        }
        .clamp(1, self.cap);
        let affordable = self.budgets[direction as usize].allows_trial(self.doubts(direction));
        (rival != self.current && affordable).then_some(rival)
    }

    /// Handles a window outside any trial, and starts one when it is due.
    fn hold(&mut self, log_speed: f64, rate: f64) -> String {
        let mut cause = String::new();
        if let Some(shift) = self.baseline.shift() {
            self.reheat(shift, log_speed);
            cause = format!("speed changed by {}; ", percent(shift));
        }
        self.wait = self.wait.saturating_sub(1);
        if self.wait == 0 {
            for direction in [self.heading, self.heading.reversed()] {
                if let Some(rival) = self.rival(direction) {
                    self.heading = direction;
                    self.trial = Some(Trial::new(rival, log_speed, self.doubts(direction)));
                    let current = self.current;
                    return format!("{cause}trying {rival} against {current} at {rate:.0} runs/s");
                }
            }
        }
        self.conclusion.clone().unwrap_or_else(|| format!("keeping {} until a trial is due", self.current))
    }

    /// Searches afresh, upwards if the workers sped up and downwards if they slowed.
    fn reheat(&mut self, shift: f64, log_speed: f64) {
        self.heading = if shift > 0.0 { Direction::Up } else { Direction::Down };
        if !self.doubts(self.heading) {
            self.budgets[self.heading as usize].forgive_debt();
        }
        (self.schedule, self.wait) = (Schedule::HOT, 0);
        self.baseline.restart(log_speed);
    }

    /// Handles a window of `trial`, which goes on unless this window settles it.
    fn compare(&mut self, mut trial: Trial, log_speed: f64, rate: f64, rng: &mut dyn Rng) -> String {
        let (current, rival) = (self.current, trial.rival);
        trial.record(log_speed);
        if !trial.is_rivals_turn() {
            self.trial = Some(trial);
            return format!("{rival} made {rate:.0} runs/s; measuring {current} again");
        }
        let share = self.finds.share_gain(current, rival);
        let gain = trial.gain(share, self.baseline.variance());
        let figures = format!(
            "{rival} against {current}: speed {}, share of new finds {}",
            percent(trial.speed_gain()),
            percent(share.value)
        );
        let Some(verdict) = trial.verdict(gain) else {
            self.trial = Some(trial);
            return format!("{figures}; trying again");
        };
        let accepted = match verdict {
            Verdict::Better => true,
            Verdict::Worse => false,
            Verdict::Tied => rng.random::<f64>() < (gain.value / self.schedule.temperature).exp(),
        };
        self.schedule =
            if verdict == Verdict::Better { self.schedule.warmed() } else { self.schedule.cooled() };
        self.wait = self.schedule.pause;
        if accepted {
            self.current = rival;
            self.baseline.rebase(trial.speed_gain());
        } else {
            self.budgets[self.heading as usize].spend(trial.cost(current, gain.value));
            self.heading = self.heading.reversed();
        }
        self.conclusion.insert(format!("keeping {}; {figures}", self.current)).clone()
    }

    /// Drops any trial: its windows must be adjacent, and its rival may be a count that cannot run.
    fn skip_window(&mut self) -> String {
        if self.trial.take().is_some() {
            self.schedule = self.schedule.cooled();
            self.wait = self.schedule.pause;
            self.heading = self.heading.reversed();
        }
        "the last window could not be measured".into()
    }
}

impl Parallelism for Adaptive {
    fn start(&self) -> usize {
        self.cap
    }

    fn step(&mut self, seen: &Observation, rng: &mut dyn Rng) -> Decision {
        let Some(rate) = seen.speed_of(self.wanted()) else {
            return Decision { reason: self.skip_window(), workers: self.current };
        };
        // One execution is added so that a window without any still has a logarithm.
        let log_speed = seen.outcomes().sum().ln_1p() - seen.seconds.ln();
        self.finds.record(seen.workers, seen.outcomes());
        if seen.workers == self.current {
            self.baseline.record(log_speed, seen.cpu_share);
        }
        for direction in [Direction::Down, Direction::Up] {
            let doubtful = self.doubts(direction);
            self.budgets[direction as usize].earn(doubtful);
        }
        let reason = match self.trial.take() {
            Some(trial) => self.compare(trial, log_speed, rate, rng),
            None => self.hold(log_speed, rate),
        };
        Decision { workers: self.wanted(), reason }
    }
}

/// A logarithm of a ratio as a signed percentage.
fn percent(log_ratio: f64) -> String {
    format!("{:+.0}%", 100.0 * log_ratio.exp_m1())
}
