//! The default policy: simulated annealing that maximises speed × p_new / (p_new + p_coll).
//!
//! The policy runs the *current* number of workers. From time to time it starts a *trial*, which alternates
//! windows of that number with windows of a *candidate* number, and then keeps the better one.

mod allowance;
mod baseline;
mod history;
mod trial;

use rand::{Rng, RngExt};

use self::allowance::TrialAllowance;
use self::baseline::Baseline;
use self::history::OutcomeHistory;
use self::trial::{Trial, TrialResult};
use super::{Decision, Observation, Parallelism};

/// The number of windows before the first trial. They are used to measure the noise and the CPU share.
const WARM_UP: u32 = 4;

/// Chooses the number of workers by simulated annealing. This is the default policy.
///
/// It starts at the cap. It moves to another number of workers when that number does better in a trial, which
/// runs the two in alternating windows. The work that trials may lose is limited, most of all when every
/// worker already gets a whole CPU.
#[derive(Debug, Clone)]
#[doc(alias("simulated annealing", "annealer"))]
pub struct Adaptive {
    cap: usize,
    current: usize,
    trial: Option<Trial>,
    /// The result of the last trial, in words.
    conclusion: Option<String>,
    /// Windows to wait before the next trial.
    wait: u32,
    /// The direction that is tried first.
    next_direction: Direction,
    schedule: Schedule,
    /// One allowance for each [`Direction`], so that a failed step down never delays a step up.
    allowances: [TrialAllowance; 2],
    baseline: Baseline,
    history: OutcomeHistory,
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
    /// The factor between the current number of workers and the next candidate.
    ratio: f64,
    /// If a trial ends in a tie with a gain Δ < 0, its candidate is accepted with probability
    /// exp(Δ / temperature).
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

    /// The schedule after a clear win. The optimum may be far off, so the next step is longer and comes at
    /// once.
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
            next_direction: Direction::Down,
            schedule: Schedule::HOT,
            allowances: Default::default(),
            baseline: Baseline::default(),
            history: OutcomeHistory::default(),
        }
    }

    /// The number of workers to run in the next window.
    fn wanted(&self) -> usize {
        self.trial
            .as_ref()
            .filter(|trial| trial.is_candidates_turn())
            .map_or(self.current, |trial| trial.candidate)
    }

    /// Whether a trial in `direction` is expected to lose. If each worker gets a whole CPU, fewer workers are
    /// seldom faster.
    fn is_doubtful(&self, direction: Direction) -> bool {
        direction == Direction::Down && self.baseline.busy()
    }

    /// Returns the next number of workers in `direction`, if there is one and the allowance permits a trial
    /// of it.
    fn candidate(&self, direction: Direction) -> Option<usize> {
        let scaled = |factor: f64| (self.current as f64 * factor).round() as usize;
        let candidate = match direction {
            // Doubtful trials are rare, so each takes a long step, whose effect stands out from the noise.
            Direction::Down if self.is_doubtful(direction) => scaled(0.5).min(self.current - 1),
            Direction::Down => scaled(1.0 / self.schedule.ratio).min(self.current - 1),
            // Stopping just short of the cap would leave a step too small to measure.
            Direction::Up if scaled(self.schedule.ratio * 1.2) >= self.cap => self.cap,
            Direction::Up => scaled(self.schedule.ratio).max(self.current.saturating_add(1)),
        }
        .clamp(1, self.cap);
        let is_allowed = self.allowances[direction as usize].allows_trial(self.is_doubtful(direction));
        (candidate != self.current && is_allowed).then_some(candidate)
    }

    /// Handles a window outside any trial, and starts a trial if one is due. Returns the reason for the
    /// decision.
    fn step_without_trial(&mut self, log_speed: f64, rate: f64) -> String {
        let mut cause = String::new();
        if let Some(shift) = self.baseline.shift() {
            self.reheat(shift, log_speed);
            cause = format!("speed changed by {}; ", percent(shift));
        }
        self.wait = self.wait.saturating_sub(1);
        if self.wait == 0 {
            for direction in [self.next_direction, self.next_direction.reversed()] {
                if let Some(candidate) = self.candidate(direction) {
                    self.next_direction = direction;
                    self.trial = Some(Trial::new(candidate, log_speed, self.is_doubtful(direction)));
                    let current = self.current;
                    return format!("{cause}trying {candidate} against {current} at {rate:.0} runs/s");
                }
            }
        }
        self.conclusion.clone().unwrap_or_else(|| format!("keeping {} until a trial is due", self.current))
    }

    /// Starts the search again after a shift in speed: upwards if the workers sped up, and downwards if they
    /// slowed.
    fn reheat(&mut self, shift: f64, log_speed: f64) {
        self.next_direction = if shift > 0.0 { Direction::Up } else { Direction::Down };
        if !self.is_doubtful(self.next_direction) {
            self.allowances[self.next_direction as usize].clear_deficit();
        }
        (self.schedule, self.wait) = (Schedule::HOT, 0);
        self.baseline.restart(log_speed);
    }

    /// Handles a window of `trial`, and ends the trial if its result is clear. Returns the reason for the
    /// decision.
    fn step_in_trial(&mut self, mut trial: Trial, log_speed: f64, rate: f64, rng: &mut dyn Rng) -> String {
        let current = self.current;
        let candidate = trial.candidate;
        trial.record(log_speed);
        if !trial.is_candidates_turn() {
            self.trial = Some(trial);
            return format!("{candidate} made {rate:.0} runs/s; measuring {current} again");
        }
        let share = self.history.share_gain(current, candidate);
        let gain = trial.gain(share, self.baseline.variance());
        let figures = format!(
            "{candidate} against {current}: speed {}, share of new finds {}",
            percent(trial.speed_gain()),
            percent(share.value)
        );
        let Some(result) = trial.result(gain) else {
            self.trial = Some(trial);
            return format!("{figures}; trying again");
        };
        let accepted = match result {
            TrialResult::Better => true,
            TrialResult::Worse => false,
            TrialResult::Tied => rng.random::<f64>() < (gain.value / self.schedule.temperature).exp(),
        };
        self.schedule =
            if result == TrialResult::Better { self.schedule.warmed() } else { self.schedule.cooled() };
        self.wait = self.schedule.pause;
        if accepted {
            self.current = candidate;
            self.baseline.rebase(trial.speed_gain());
        } else {
            self.allowances[self.next_direction as usize].spend(trial.cost(current, gain.value));
            self.next_direction = self.next_direction.reversed();
        }
        self.conclusion.insert(format!("keeping {}; {figures}", self.current)).clone()
    }

    /// Handles a window that could not be measured. It ends any trial, because a trial needs adjacent
    /// windows, and because the candidate may be a number of workers that cannot run.
    fn skip_window(&mut self) -> String {
        if self.trial.take().is_some() {
            self.schedule = self.schedule.cooled();
            self.wait = self.schedule.pause;
            self.next_direction = self.next_direction.reversed();
        }
        "the last window could not be measured".into()
    }
}

impl Parallelism for Adaptive {
    fn start(&self) -> usize {
        self.cap
    }

    fn step(&mut self, window: &Observation, rng: &mut dyn Rng) -> Decision {
        let Some(rate) = window.speed_of(self.wanted()) else {
            return Decision { reason: self.skip_window(), workers: self.current };
        };
        // One execution is added so that a window without any still has a logarithm.
        let log_speed = window.outcomes().sum().ln_1p() - window.seconds.ln();
        self.history.record(window.workers, window.outcomes());
        if window.workers == self.current {
            self.baseline.record(log_speed, window.cpu_share);
        }
        for direction in [Direction::Down, Direction::Up] {
            let doubtful = self.is_doubtful(direction);
            self.allowances[direction as usize].add_window(doubtful);
        }
        let reason = match self.trial.take() {
            Some(trial) => self.step_in_trial(trial, log_speed, rate, rng),
            None => self.step_without_trial(log_speed, rate),
        };
        Decision { workers: self.wanted(), reason }
    }

    /// A policy that was at its cap follows the cap. One that had chosen fewer workers keeps to that choice.
    fn set_cap(&mut self, cap: usize) -> usize {
        if cap != self.cap {
            let current = if self.current == self.cap { cap } else { self.current.min(cap) };
            self.baseline.rebase((current as f64 / self.current as f64).ln());
            self.trial.take_if(|trial| current != self.current || trial.candidate > cap);
            self.conclusion.take_if(|_| current != self.current);
            self.cap = cap;
            self.current = current;
        }
        self.wanted()
    }
}

/// Formats the logarithm of a ratio as a signed percentage.
fn percent(log_ratio: f64) -> String {
    format!("{:+.0}%", 100.0 * log_ratio.exp_m1())
}
