//! The tables of bugs.

use std::collections::BTreeSet;

use super::summary::{Sample, Summary};
use super::{NONE, label, seconds, table};
use crate::bugs::planted;
use crate::engines::Contender;
use crate::statistics::median;

/// The median seconds in which each contender finds each of the `bugs`.
fn times(summary: &Summary, bugs: &[&str]) -> String {
    let row = |label: &str, cell: &dyn Fn(&Sample) -> String| {
        [label.into()].into_iter().chain(summary.samples.iter().map(cell)).collect()
    };
    let mut rows: Vec<_> = bugs.iter().map(|bug| row(bug, &|one| seconds(one.time_to_bug(bug)))).collect();
    if let Some(baseline) = summary.baseline() {
        let leads = |other: &Sample| {
            bugs.iter().filter(|bug| baseline.time_to_bug(bug) < other.time_to_bug(bug)).count()
        };
        rows.push(row(&format!("{} is ahead on", baseline.contender.name), &|other| {
            if other.contender == baseline.contender { NONE.into() } else { leads(other).to_string() }
        }));
    }
    let names = summary.samples.iter().map(|sample| sample.contender.name.as_str());
    table(&["bug"].into_iter().chain(names).collect::<Vec<_>>(), rows)
}

pub fn planted_section(summary: &Summary) -> String {
    let table = times(summary, &planted::names().collect::<Vec<_>>());
    format!("\n## Planted bugs: median seconds to find\n\n{table}")
}

/// The fixed bugs that any trial has found.
fn found<'a>(summary: &'a Summary) -> Vec<&'a str> {
    let names = summary.trials().flat_map(|trial| trial.bugs.keys().map(String::as_str));
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn known_section(summary: &Summary) -> String {
    let unfixed: BTreeSet<_> = summary.trials().flat_map(|trial| trial.unfixed_bugs.keys()).collect();
    let notes =
        unfixed.iter().map(|bug| format!("\nAn input for `{bug}` fails on the current release too.\n"));
    let table = times(summary, &found(summary));
    format!("\n## {}: median seconds to find\n\n{table}{}", label(summary.library), notes.collect::<String>())
}

/// The median number of bugs of each contender, on each library and on all that it has run on.
pub fn overview(summaries: &[Summary], contenders: &[Contender]) -> String {
    if summaries.is_empty() {
        return String::new();
    }
    let count = |summary: &Summary, contender: &Contender| {
        let trials = summary.sample(contender)?.trials.iter();
        Some(median(&trials.map(|trial| trial.bugs.len() as f64).collect::<Vec<_>>()))
    };
    let row = |name: String, summaries: &[Summary]| {
        let total = |one| summaries.iter().filter_map(|summary| count(summary, one)).reduce(|a, b| a + b);
        let cells = contenders.iter().map(|one| total(one).map_or(NONE.into(), |total| total.to_string()));
        let by_any: usize = summaries.iter().map(|summary| found(summary).len()).sum();
        [name, by_any.to_string()].into_iter().chain(cells).collect()
    };
    let mut rows: Vec<_> = summaries.chunks(1).map(|one| row(label(one[0].library), one)).collect();
    rows.push(row("sum".into(), summaries));
    let names = contenders.iter().map(|one| one.name.as_str());
    let header: Vec<_> = ["library", "any trial"].into_iter().chain(names).collect();
    format!("\n## Median distinct bugs\n\n{}", table(&header, rows))
}
