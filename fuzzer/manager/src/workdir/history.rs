//! `WORK/stats.jsonl` and `WORK/metrics.prom`: the metrics over time, and as they are now.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::metrics::{Metric, SECONDS};
use super::{Status, WorkDir, append, metrics, timestamp};

const FILE: &str = "stats.jsonl";
/// Lines are apart by this share of the campaign's age, within these seconds. A week then takes about 4 MB.
const SPACING: f64 = 0.01;
const INTERVALS: (f64, f64) = (0.9, 60.0);

/// The metrics at one moment.
#[derive(Debug, Clone, Default)]
pub struct Sample(HashMap<&'static str, f64>);

impl Sample {
    /// Those of `status`.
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
        status.seconds - seconds >= (SPACING * status.seconds).clamp(INTERVALS.0, INTERVALS.1)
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

/// Writes both files.
#[derive(Debug)]
pub(crate) struct History {
    folder: WorkDir,
    /// The seconds of the last line.
    written: f64,
    /// A power cut may have left half a line.
    is_torn: bool,
}

impl History {
    pub(crate) fn resume(folder: WorkDir, status: &Status) -> Self {
        let is_torn =
            fs::read(folder.root.join(FILE)).is_ok_and(|text| text.last().is_some_and(|&last| last != b'\n'));
        Self { folder, written: status.seconds, is_torn }
    }

    pub(crate) fn record(&mut self, status: &Status) -> Result<()> {
        self.folder.write(&self.folder.root.join("metrics.prom"), metrics::prometheus(status).as_bytes())?;
        if Sample::is_due(self.written, status) || !status.running && status.seconds > self.written {
            let mut object: Map<String, Value> =
                metrics::ALL.iter().map(|metric| (metric.key.into(), metric.json(status))).collect();
            object.insert("time".into(), timestamp(None).into());
            let (path, start) = (self.folder.root.join(FILE), if self.is_torn { "\n" } else { "" });
            append(&path, &format!("{start}{}\n", Value::from(object)))
                .with_context(|| format!("cannot write {}", path.display()))?;
            (self.written, self.is_torn) = (status.seconds, false);
        }
        Ok(())
    }
}
