//! Each metric, declared once. The summary, the dashboard, the report and both files of statistics read this table.

use std::fmt::Write;

use serde_json::Value;

use crate::{Contribution, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Unit {
    Count,
    Seconds,
    Rate,
    Share,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It only rises.
    Counter,
    Gauge,
}

/// A number that describes a campaign.
#[derive(Debug)]
pub struct Metric {
    /// Its key in JSON.
    pub key: &'static str,
    /// Its name for people.
    pub label: &'static str,
    /// What it means.
    pub help: &'static str,
    kind: Kind,
    unit: Unit,
    read: fn(&Status) -> Option<f64>,
}

macro_rules! metrics {
    ($($name:ident: $kind:ident $unit:ident $key:literal $label:literal $help:literal => $read:expr;)*) => {
        $(
            #[doc = $help]
            pub const $name: Metric =
                Metric { key: $key, label: $label, help: $help, kind: Kind::$kind, unit: Unit::$unit, read: $read };
        )*
        /// Every metric, in the order to show them.
        pub const ALL: &[Metric] = &[$($name),*];
    };
}

metrics! {
    SECONDS: Counter Seconds "seconds" "time" "Time spent fuzzing."
        => |status| Some(status.seconds);
    EXECUTIONS: Counter Count "executions" "executions" "Executions of the target."
        => |status| Some(status.executions as f64);
    SPEED: Gauge Rate "executions_per_second" "speed" "Executions a second, lately."
        => |status| Some(status.executions_per_second);
    EDGES: Gauge Count "edges" "edges" "Edges reached."
        => |status| Some(status.edges as f64);
    TOTAL_EDGES: Gauge Count "total_edges" "all edges" "Edges in the target."
        => |status| Some(status.total_edges as f64);
    REACHABLE_EDGES: Gauge Count "reachable_edges" "within reach" "Edges in the functions that the harness can call."
        => |status| (status.reachable_edges > 0).then_some(status.reachable_edges as f64);
    FEATURES: Gauge Count "features" "features" "Edges reached, once for each range of hit counts."
        => |status| Some(status.features as f64);
    REGIONS: Gauge Count "regions" "regions" "Regions entered."
        => |status| Some(status.regions as f64);
    TOTAL_REGIONS: Gauge Count "total_regions" "all regions" "Regions in the target."
        => |status| Some(status.total_regions as f64);
    STAGNATION: Gauge Seconds "seconds_since_new_edge" "last new edge" "Time since a new edge."
        => |status| Some(status.seconds_since_new_edge);
    NEXT_EDGE: Gauge Seconds "seconds_to_next_edge" "next edge in" "The expected time to a new edge."
        => |status| status.seconds_to_next_edge;
    STABILITY: Gauge Share "stability" "stability" "The share of edges that follow from the input alone."
        => |status| status.stability;
    CORPUS: Gauge Count "corpus" "corpus" "Inputs in the corpus."
        => |status| Some(status.corpus as f64);
    FINDINGS: Gauge Count "findings" "findings" "Distinct failures."
        => |status| Some(status.findings as f64);
    WORKERS: Gauge Count "workers" "workers" "Active workers."
        => |status| Some(status.workers as f64);
    MAX_WORKERS: Gauge Count "max_workers" "most workers" "The most workers."
        => |status| Some(status.max_workers as f64);
    NEW_INPUTS: Counter Count "new_inputs" "new inputs" "Inputs that were new to the campaign."
        => |status| Some(status.new_inputs as f64);
    COLLISIONS: Counter Count "collisions" "collisions" "Inputs that were new only to their worker."
        => |status| Some(status.collisions as f64);
    CONTRIBUTION: Gauge Share "contribution_ratio" "contribution" "The share of workers' new inputs that were new to the campaign."
        => |status| Some(status.contribution_ratio);
}

impl Metric {
    /// Its value, once it has been measured.
    pub fn of(&self, status: &Status) -> Option<f64> {
        (self.read)(status).filter(|value| value.is_finite())
    }

    /// Its value in `status`.
    pub fn json(&self, status: &Status) -> Value {
        match (self.of(status), self.unit) {
            (None, _) => Value::Null,
            (Some(count), Unit::Count) => (count as u64).into(),
            (Some(value), _) => ((value * 1e4).round() / 1e4).into(),
        }
    }

    /// One of its values, for people.
    pub fn format(&self, value: f64) -> String {
        match self.unit {
            Unit::Count => format!("{value:.0}"),
            Unit::Seconds => clock(value),
            Unit::Rate => format!("{}/s", brief(value)),
            Unit::Share => format!("{:.1}%", 100.0 * value),
        }
    }

    /// Its value in `status`, for people.
    pub fn show(&self, status: &Status) -> String {
        self.of(status).map_or("unknown".into(), |value| self.format(value))
    }
}

fn clock(seconds: f64) -> String {
    let seconds = seconds as u64;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// `number` in a few characters.
pub fn brief(number: f64) -> String {
    match number {
        1e9.. => format!("{:.1}G", number / 1e9),
        1e6.. => format!("{:.1}M", number / 1e6),
        1e3.. => format!("{:.1}k", number / 1e3),
        _ => format!("{number:.0}"),
    }
}

/// `status` in Prometheus's text format. The label `target` tells campaigns on one machine apart.
pub fn prometheus(status: &Status) -> String {
    let label = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let (mut text, target) = (String::new(), format!("target=\"{}\"", label(&status.target)));
    for metric in ALL {
        let (ending, kind) = if metric.kind == Kind::Counter { ("_total", "counter") } else { ("", "gauge") };
        let name = format!("kraken_{}{ending}", metric.key);
        _ = writeln!(text, "# HELP {name} {}\n# TYPE {name} {kind}", metric.help);
        metric.of(status).inspect(|value| _ = writeln!(text, "{name}{{{target}}} {value}"));
    }
    let parts = |share: &Contribution| {
        [share.executions as f64, share.seconds, share.new_inputs as f64, share.edges as f64]
    };
    for (nth, metric) in [EXECUTIONS, SECONDS, NEW_INPUTS, EDGES].iter().enumerate() {
        let name = format!("kraken_strategy_{}_total", metric.key);
        _ = writeln!(text, "# HELP {name} By strategy: {}\n# TYPE {name} counter", metric.help);
        for (strategy, share) in &status.strategies {
            _ = writeln!(text, "{name}{{{target},strategy=\"{}\"}} {}", label(strategy), parts(share)[nth]);
        }
    }
    if !status.user_stats.is_empty() {
        text += "# HELP kraken_user_stat The UserStats of added components.\n# TYPE kraken_user_stat gauge\n";
    }
    for (name, stat) in &status.user_stats {
        stat.value.inspect(|value| {
            _ = writeln!(text, "kraken_user_stat{{{target},name=\"{}\"}} {value}", label(name))
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_metric_has_the_key_and_the_value_that_the_status_has() {
        let keys: serde_json::Map<String, Value> =
            ALL.iter().zip(1..).map(|(metric, nth)| (metric.key.into(), Value::from(nth))).collect();
        let status: Status = serde_json::from_value(keys.into()).unwrap();
        for (metric, nth) in ALL.iter().zip(1..) {
            assert_eq!(metric.of(&status), Some(f64::from(nth)), "{}", metric.key);
        }
    }

    #[test]
    fn a_targets_name_cannot_add_a_line_for_prometheus() {
        let text = prometheus(&Status { target: "a\"} 1\nb\\".into(), executions: 7, ..Status::default() });
        assert!(text.contains("\nkraken_executions_total{target=\"a\\\"} 1\\nb\\\\\"} 7\n"), "{text}");
    }
}
