//! The Markdown report.

mod bugs;
mod plot;
mod summary;

use anyhow::{Result, ensure};
use summary::{Sample, Summary, mean_ratio};

use crate::engines::Contender;
use crate::library::{Library, Measure};
use crate::options::Options;
use crate::pace::Pace;
use crate::results::Results;
use crate::statistics::{a12, mann_whitney_p, median, range};
use crate::suite::HELD_OUT;

const NONE: &str = "-";

/// Saves `report.md` and the plots beside the results, and returns the report.
pub fn write(
    options: &Options,
    libraries: &[Library],
    contenders: &[Contender],
    results: &Results,
) -> Result<String> {
    let (mut covered, mut with_bugs, mut sections) = (Vec::new(), Vec::new(), String::new());
    for library in libraries {
        let summary = load(library, contenders, options.trials, results)?;
        if summary.samples.is_empty() {
            continue;
        }
        match library.measure {
            Measure::Coverage | Measure::NewCoverage => {
                plot::draw(&summary, &results.folder().join(format!("{}.svg", library.name)))?;
                sections += &coverage_section(&summary);
                covered.push(summary);
            }
            Measure::PlantedBugs => sections += &bugs::planted_section(&summary),
            Measure::KnownBugs => {
                sections += &bugs::known_section(&summary);
                with_bugs.push(summary);
            }
            Measure::Speed => sections += &speed_section(&summary),
        }
    }
    ensure!(!sections.is_empty(), "no finished trials in {}", results.folder().display());
    let time = humantime::format_duration(options.time());
    let title =
        format!("# Suite {}: trials of {time} with --cores {}\n", options.suite.name(), options.cores);
    let overviews = overview(&covered, contenders) + &bugs::overview(&with_bugs, contenders);
    let report = title + &overviews + &sections + &pace_section(&covered);
    std::fs::write(results.folder().join("report.md"), &report)?;
    Ok(report)
}

/// Reads the finished trials on `library`.
pub fn load<'a>(
    library: &'a Library,
    contenders: &'a [Contender],
    rounds: u32,
    results: &Results,
) -> Result<Summary<'a>> {
    let mut samples = Vec::new();
    for contender in contenders {
        let trials = (1..=rounds).filter_map(|round| results.load(library, contender, round).transpose());
        samples.push(Sample { contender, trials: trials.collect::<Result<_>>()? });
    }
    samples.retain(|sample| !sample.trials.is_empty());
    Ok(Summary { library: &library.name, samples })
}

fn overview(summaries: &[Summary], contenders: &[Contender]) -> String {
    if summaries.iter().all(|summary| summary.best_peer().is_none()) {
        return String::new();
    }
    let row = |label: String, ratio: &dyn Fn(&Contender) -> Option<f64>| {
        let cells =
            contenders.iter().map(|one| ratio(one).map_or(NONE.into(), |ratio| format!("{ratio:.3}")));
        [label].into_iter().chain(cells).collect()
    };
    let mut rows = Vec::new();
    for summary in summaries {
        let note = if summary.is_plateau() { " (all within 1%: not in the mean)" } else { "" };
        rows.push(row(label(summary.library) + note, &|one| summary.ratio(one)));
    }
    rows.push(row("geometric mean".into(), &|one| mean_ratio(summaries, one)));
    let header: Vec<_> =
        ["library"].into_iter().chain(contenders.iter().map(|one| one.name.as_str())).collect();
    format!("\n## Median branches over the best peer's\n\n{}", table(&header, rows))
}

fn coverage_section(summary: &Summary) -> String {
    let goal = summary.best_peer().map(Sample::median);
    let row = |sample: &Sample| {
        let branches = sample.branches();
        let baseline = summary.baseline().filter(|baseline| baseline.contender != sample.contender);
        let against = |test: fn(&[f64], &[f64]) -> f64| {
            baseline.map_or(NONE.into(), |baseline| format!("{:.3}", test(&baseline.branches(), &branches)))
        };
        let reached = goal.and_then(|goal| sample.time_to(goal));
        let mut cells = spread(sample, &branches);
        cells.extend([
            format!("{:.0}", median(&sample.speeds())),
            against(mann_whitney_p),
            against(a12),
            reached.map_or(NONE.into(), |seconds| format!("{seconds:.1} s")),
        ]);
        cells
    };
    let header =
        ["engine", "trials", "branches", "range", "executions/s", "p", "Â12", "reaches best peer by"];
    let note = summary.baseline().map_or(String::new(), |baseline| {
        format!("\np and Â12 are against {0}; Â12 over 0.5 favours {0}.\n", baseline.contender.name)
    });
    let table = table(&header, summary.samples.iter().map(row).collect());
    format!("\n## {0}\n\n{table}{note}\n![Branches of {0} over time](<{0}.svg>)\n", summary.library)
}

/// The shares of the time that Kraken's campaigns have lost, in the trial that lost most.
fn pace_section(summaries: &[Summary]) -> String {
    let row = |library: &str, sample: &Sample| {
        let most = |share: fn(Pace) -> f64| {
            let most = sample.trials.iter().filter_map(|trial| trial.pace).map(share).reduce(f64::max)?;
            Some(format!("{:.1}%", 100.0 * most))
        };
        let name = sample.contender.name.clone();
        Some(vec![library.into(), name, most(|pace| pace.stalled)?, most(|pace| pace.outside_target)?])
    };
    let rows =
        summaries.iter().flat_map(|one| one.samples.iter().filter_map(|sample| row(one.library, sample)));
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    let header = ["library", "engine", "below 1% of the peak speed", "outside the target"];
    format!("\n## Kraken's time, in the worst trial\n\n{}", table(&header, rows))
}

fn label(library: &str) -> String {
    if HELD_OUT.contains(&library) { format!("{library} (held out)") } else { library.into() }
}

fn speed_section(summary: &Summary) -> String {
    let rows = summary.samples.iter().map(|sample| spread(sample, &sample.speeds())).collect();
    format!("\n## Empty harness, one core\n\n{}", table(&["engine", "trials", "executions/s", "range"], rows))
}

/// The cells for name, trials, median and range.
fn spread(sample: &Sample, values: &[f64]) -> Vec<String> {
    let [low, high] = range(values);
    let name = sample.contender.name.clone();
    vec![name, values.len().to_string(), format!("{:.0}", median(values)), format!("{low:.0}-{high:.0}")]
}

pub fn median_and_range(values: &[f64], decimals: usize) -> String {
    if values.is_empty() {
        return NONE.into();
    }
    let [low, high] = range(values);
    format!("{:.decimals$} ({low:.decimals$} to {high:.decimals$})", median(values))
}

/// The cell for the time to a bug, which is infinite for a miss.
pub fn seconds(time: f64) -> String {
    if time.is_finite() { format!("{time:.2}") } else { NONE.into() }
}

/// Padded, so that it reads well in a terminal too.
pub fn table(header: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, header.iter().map(|title| title.to_string()).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}

#[test]
fn a_spread_may_be_empty_or_below_zero() {
    let cases: [(&[f64], &str); 3] =
        [(&[], "-"), (&[2.64, -2.2, 6.8], "2.6 (-2.2 to 6.8)"), (&[-1.0], "-1.0 (-1.0 to -1.0)")];
    for (values, expected) in cases {
        assert_eq!(median_and_range(values, 1), expected);
    }
}
