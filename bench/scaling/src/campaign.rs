//! Runs campaigns and samples their status.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::process::{Campaign, memory, number};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// The executions of two campaigns that each run for `seconds`. They take turns, one suspended while the
/// other runs, because a machine's speed drifts by more than the difference that is sought.
pub fn executions_in_turns(target: &Path, seconds: u32, options: [&[&str]; 2]) -> Result<[f64; 2]> {
    const TURN: u32 = 10;
    let (mut campaigns, mut executions) = ([None, None], [f64::NAN; 2]);
    let turns = seconds / TURN;
    for turn in 1..=turns {
        // In the order A B, B A, A B, so that a steady drift cancels too.
        for side in if turn % 2 == 1 { [0, 1] } else { [1, 0] } {
            let campaign = match &mut campaigns[side] {
                Some(campaign) => campaign,
                unstarted => unstarted.insert(Campaign::start(target, options[side], &[])?),
            };
            campaign.signal(Signal::SIGCONT)?;
            std::thread::sleep(Duration::from_secs(TURN.into()));
            campaign.signal(if turn < turns { Signal::SIGTSTP } else { Signal::SIGINT })?;
            std::thread::sleep(SAMPLE_INTERVAL);
            while turn == turns && !campaign.has_ended()? {
                std::thread::sleep(SAMPLE_INTERVAL);
            }
            executions[side] = campaign.status().map_or(f64::NAN, |status| number(&status, "executions"));
        }
    }
    Ok(executions)
}

/// The executions per second and the MiB of a campaign once its corpus on disk has `inputs` files, and the seconds
/// until then.
pub fn steady_state(target: &Path, inputs: u32, options: &[&str]) -> Result<[f64; 3]> {
    const SPAN: Duration = Duration::from_secs(5);
    let (mut campaign, started) = (Campaign::start(target, options, &["--time", "5m"])?, Instant::now());
    while campaign.status().is_none_or(|status| number(&status, "corpus") < inputs.into()) {
        ensure!(!campaign.has_ended()?, "the corpus never had {inputs} inputs");
        std::thread::sleep(SAMPLE_INTERVAL);
    }
    let start_up = started.elapsed().as_secs_f64();
    let after = |pause| {
        std::thread::sleep(pause);
        campaign.status()
    };
    let samples = Samples([SPAN / 4, SPAN].into_iter().filter_map(after).collect());
    Ok([samples.speed(0.0, f64::MAX), memory(&campaign.family()), start_up])
}

/// A campaign's statuses, in order. The last is its final one.
pub struct Samples(Vec<Value>);

impl Samples {
    /// Fuzzes `target` in a new folder. At `calm_after` seconds it puts a file named `calm` there.
    pub fn take(target: &Path, seconds: u32, options: &[&str], calm_after: Option<f64>) -> Result<Self> {
        let mut campaign = Campaign::start(target, options, &["--time", &format!("{seconds}s")])?;
        let mut samples = Vec::new();
        loop {
            std::thread::sleep(SAMPLE_INTERVAL);
            let ended = campaign.has_ended()?;
            samples.extend(campaign.status());
            if calm_after
                .zip(samples.last())
                .is_some_and(|(after, status)| number(status, "seconds") >= after)
            {
                std::fs::write(campaign.folder.path().join("calm"), "")?;
            }
            if ended {
                samples.dedup();
                return Ok(Self(samples));
            }
        }
    }

    pub fn last(&self) -> &Value {
        self.0.last().unwrap_or(&Value::Null)
    }

    pub fn total(&self, key: &str) -> f64 {
        number(self.last(), key)
    }

    fn between(&self, from: f64, to: f64) -> Vec<&Value> {
        self.0.iter().filter(|status| (from..=to).contains(&number(status, "seconds"))).collect()
    }

    /// Executions per second in a span of the run.
    pub fn speed(&self, from: f64, to: f64) -> f64 {
        let [first, .., last] = self.between(from, to)[..] else { return f64::NAN };
        (number(last, "executions") - number(first, "executions"))
            / (number(last, "seconds") - number(first, "seconds"))
    }

    pub fn mean_workers(&self, from: f64, to: f64) -> f64 {
        let span = self.between(from, to);
        span.iter().map(|status| number(status, "workers")).sum::<f64>() / span.len() as f64
    }

    /// When, from `from` on, the number of workers was first in `range`.
    pub fn first_time(&self, from: f64, range: std::ops::RangeInclusive<f64>) -> f64 {
        let found = self
            .between(from, f64::MAX)
            .into_iter()
            .find(|status| range.contains(&number(status, "workers")));
        found.map_or(f64::NAN, |status| number(status, "seconds"))
    }
}
