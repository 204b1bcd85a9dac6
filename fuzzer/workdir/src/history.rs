//! `WORK/stats.jsonl` and `WORK/metrics.prom`: the metrics over time, and as they are now.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::files::{append, timestamp};
use crate::metrics::{self, Metric, SECONDS};
use crate::{Status, WorkDir};

const FILE: &str = "stats.jsonl";
/// The time between two samples is this share of the campaign's age, within the limits below. A week's samples then
/// take about 4 MB.
const SPACING: f64 = 0.01;
const MIN_INTERVAL_SECONDS: f64 = 0.9;
const MAX_INTERVAL_SECONDS: f64 = 60.0;

/// The metrics at one moment.
#[derive(Debug, Clone, Default)]
pub struct Sample(HashMap<&'static str, f64>);

impl Sample {
    /// Takes the metrics from `status`.
    pub fn of(status: &Status) -> Self {
        Self(metrics::ALL.iter().filter_map(|metric| Some((metric.key, metric.of(status)?))).collect())
    }

    fn parse(line: &str) -> Option<Self> {
        let object: Map<String, Value> = serde_json::from_str(line).ok()?;
        Some(Self(
            metrics::ALL
                .iter()
                .filter_map(|metric| Some((metric.key, object.get(metric.key)?.as_f64()?)))
                .collect(),
        ))
    }

    /// The seconds of fuzzing, and the value that `metric` had then.
    pub fn point(&self, metric: &Metric) -> Option<(f64, f64)> {
        Some((*self.0.get(SECONDS.key)?, *self.0.get(metric.key)?))
    }

    /// Whether the next sample is due, if the last was at `seconds`.
    pub fn is_due(seconds: f64, status: &Status) -> bool {
        status.seconds - seconds
            >= (SPACING * status.seconds).clamp(MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS)
    }
}

impl WorkDir {
    /// The samples of all runs, in order. A damaged line is left out.
    pub fn history(&self) -> Vec<Sample> {
        String::from_utf8_lossy(&fs::read(self.root.join(FILE)).unwrap_or_default())
            .lines()
            .filter_map(Sample::parse)
            .collect()
    }
}

/// Writes `stats.jsonl` and `metrics.prom`.
#[derive(Debug)]
pub struct HistoryWriter {
    folder: WorkDir,
    /// The campaign's age at the last sample.
    last_sample_seconds: f64,
    /// Whether the file ends in half a line, as it may after a power cut.
    ends_mid_line: bool,
}

impl HistoryWriter {
    /// Goes on from `status`, with which the last run ended.
    pub fn resume(folder: WorkDir, status: &Status) -> Self {
        let ends_mid_line =
            fs::read(folder.root.join(FILE)).is_ok_and(|text| text.last().is_some_and(|&last| last != b'\n'));
        Self { folder, last_sample_seconds: status.seconds, ends_mid_line }
    }

    /// Rewrites `metrics.prom`, and adds a sample if one is due or the run has ended.
    pub fn write(&mut self, status: &Status) -> Result<()> {
        self.folder.write(&self.folder.root.join("metrics.prom"), metrics::prometheus(status).as_bytes())?;
        if Sample::is_due(self.last_sample_seconds, status)
            || !status.running && status.seconds > self.last_sample_seconds
        {
            let mut object: Map<String, Value> =
                metrics::ALL.iter().map(|metric| (metric.key.into(), metric.json(status))).collect();
            object.insert("time".into(), timestamp(None).into());
            let path = self.folder.root.join(FILE);
            let start = if self.ends_mid_line { "\n" } else { "" };
            append(&path, &format!("{start}{}\n", Value::from(object)))
                .with_context(|| format!("cannot write {}", path.display()))?;
            self.last_sample_seconds = status.seconds;
            self.ends_mid_line = false;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(seconds: f64, running: bool) -> Status {
        Status { seconds, running, ..Status::default() }
    }

    #[test]
    fn samples_get_rarer_as_a_campaign_gets_older() {
        for (last, now, is_due) in [
            (0.0, 0.5, false),
            (0.0, 1.0, true),
            (991.0, 1000.0, false),
            (989.0, 1000.0, true),
            (99_941.0, 100_000.0, false),
            (99_940.0, 100_000.0, true),
        ] {
            assert_eq!(Sample::is_due(last, &status(now, true)), is_due, "{last} then {now}");
        }
    }

    #[test]
    fn each_run_adds_its_due_samples_and_its_last_even_after_a_torn_line() {
        let (root, folder) = WorkDir::temporary();
        let mut writer = HistoryWriter::resume(folder.clone(), &Status::default());
        for (seconds, running) in [(0.5, true), (1.0, true), (1.25, true), (1.5, false), (1.5, false)] {
            writer.write(&status(seconds, running)).unwrap();
        }
        append(&root.path().join(FILE), "{\"seco").unwrap();
        let mut writer = HistoryWriter::resume(folder.clone(), &status(1.5, false));
        for seconds in [2.0, 3.0] {
            writer.write(&status(seconds, true)).unwrap();
        }
        let seconds: Vec<f64> = folder.history().iter().map(|sample| sample.0[SECONDS.key]).collect();
        assert_eq!(seconds, [1.0, 1.5, 3.0]);
    }
}
