//! Compares each estimate in the first half of a fresh campaign with the wait that followed it.

use std::fs;

use anyhow::{Result, ensure};
use serde::Deserialize;
use statrs::statistics::Statistics;

use super::{LIBRARIES, TIMEOUT_SECONDS};
use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::library::Library;
use crate::report::table;
use crate::schedule::side_by_side;
use crate::statistics::median;
use crate::suite::Build;

/// A line of `stats.jsonl`.
#[derive(Deserialize)]
struct Sample {
    seconds: f64,
    edges: u64,
    seconds_to_next_edge: Option<f64>,
}

#[derive(Debug, PartialEq)]
struct Wait {
    expected: f64,
    real: f64,
}

pub fn measure(lab: &Lab) -> Result<String> {
    let mut builds = Vec::new();
    for name in lab.libraries(LIBRARIES) {
        let library = Library::bundled(name, Build::Sanitized)?;
        builds.push((lab.build(&library)?, library));
    }
    let rows = side_by_side(&vec![(); builds.len()], builds, |(program, library), ()| {
        let plan = Plan::new(lab, &format!("estimate-{}", library.name), &program, 1).time(lab.time(150));
        let run =
            plan.option("-i", &library.seeds).option("--timeout", format!("{TIMEOUT_SECONDS}s")).run()?;
        let history = fs::read_to_string(run.work.join("stats.jsonl"))?;
        let waits = waits(&history.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?);
        ensure!(!waits.is_empty(), "the campaign on {} was too short to have an estimate", library.name);
        let factors = waits.iter().map(|wait| f64::max(wait.real / wait.expected, wait.expected / wait.real));
        Ok(vec![
            library.name,
            waits.len().to_string(),
            format!("{:.1} s", waits.iter().map(|wait| wait.expected).mean()),
            format!("{:.1} s", waits.iter().map(|wait| wait.real).mean()),
            format!("{:.1}", median(&factors.collect::<Vec<_>>())),
        ])
    })?;
    Ok(table(&["library", "estimates", "mean estimate", "mean wait", "median factor of error"], rows))
}

/// A wait lasts until the next sample that has more edges, or else until the end.
fn waits(samples: &[Sample]) -> Vec<Wait> {
    let end = samples.last().map_or(0.0, |last| last.seconds);
    let wait = |now: &Sample| {
        let next = samples.iter().find(|later| later.edges > now.edges).map_or(end, |later| later.seconds);
        Some(Wait { expected: now.seconds_to_next_edge?, real: next - now.seconds })
    };
    samples.iter().filter(|sample| sample.seconds < end / 2.0).filter_map(wait).collect()
}

#[test]
fn a_wait_ends_at_more_edges_or_at_the_end() {
    // The samples are a second apart, and all but the first expect half a second.
    let cases: [(&[u64], &[f64]); 3] =
        [(&[], &[]), (&[1, 5, 5, 6, 6, 6, 7], &[2.0, 1.0]), (&[1, 5, 5, 5, 5], &[3.0])];
    for (edges, real) in cases {
        let sample = |(second, &edges): (u8, &u64)| Sample {
            seconds: second.into(),
            edges,
            seconds_to_next_edge: (second > 0).then_some(0.5),
        };
        let expected: Vec<_> = real.iter().map(|&real| Wait { expected: 0.5, real }).collect();
        assert_eq!(waits(&Vec::from_iter((0..).zip(edges).map(sample))), expected, "{edges:?}");
    }
}
