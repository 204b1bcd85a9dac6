//! How well one of Kraken's campaigns has used its time.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A campaign is stalled while it runs at less than this share of its peak speed.
const STALL: f64 = 0.01;

/// Both figures are shares of the time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pace {
    pub stalled: f64,
    pub outside_target: f64,
}

impl Pace {
    /// Reads the campaign's `status` and the lines of its `stats.jsonl`.
    pub fn of(status: &Value, history: &str) -> Option<Self> {
        let sample = |line| {
            let sample: Value = serde_json::from_str(line).ok()?;
            Some((sample["seconds"].as_f64()?, sample["executions"].as_f64()?))
        };
        let samples: Vec<_> = history.lines().filter_map(sample).collect();
        Some(Self {
            stalled: stalled_share(&samples)?,
            outside_target: status["overhead"]["fuzzer"].as_f64()?,
        })
    }
}

/// Each of the `samples` is the seconds and the executions so far.
fn stalled_share(samples: &[(f64, f64)]) -> Option<f64> {
    let intervals: Vec<_> = std::iter::zip([(0.0, 0.0)].iter().chain(samples), samples)
        .map(|(start, end)| (end.0 - start.0, (end.1 - start.1) / (end.0 - start.0)))
        .collect();
    let peak = intervals.iter().map(|&(_, speed)| speed).fold(0.0, f64::max);
    let stalled = intervals.iter().filter(|&&(_, speed)| speed < STALL * peak);
    Some(stalled.fold(0.0, |sum, (seconds, _)| sum + seconds) / samples.last()?.0)
}

#[test]
fn a_stall_counts_by_its_length() {
    assert_eq!(stalled_share(&[]), None);
    assert_eq!(stalled_share(&[(1.0, 1000.0), (2.0, 1010.0)]), Some(0.0));
    assert_eq!(stalled_share(&[(1.0, 1000.0), (4.0, 1020.0)]), Some(0.75));
    assert_eq!(stalled_share(&[(1.0, 0.0), (2.0, 500.0)]), Some(0.5));
}
