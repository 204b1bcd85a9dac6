//! The trials of programs that llvm-cov cannot judge. One of the libFuzzer builds counts their edges or panics.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::bugs::judge::note_bug;
use crate::bugs::replay::Replayer;
use crate::corpus::written_after;
use crate::engines::{Job, libfuzzer};
use crate::experiments::lab::Lab;
use crate::library::Measure;
use crate::report::{self, median_and_range, table};
use crate::results::{Point, Trial, empty_folder};
use crate::schedule::Entry;
use crate::statistics::median;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the trials and reports them. Each library has an entry of the contender called `judge`.
pub fn hold(lab: &Lab, entries: &[Entry], judge: &str, rounds: u32, time: Duration) -> Result<String> {
    let results = lab.run_trials("trials", entries, rounds, time, |entry| {
        let is_judge =
            |other: &&Entry| other.library.name == entry.library.name && other.contender.name == judge;
        run(lab, entry, &entries.iter().find(is_judge).context("the judge was not built")?.program, time)
    })?;
    let mut rows = Vec::new();
    for Entry { library, contender, .. } in entries {
        for sample in report::load(library, std::slice::from_ref(contender), rounds, &results)?.samples {
            let (unit, counts) = match library.measure {
                Measure::KnownBugs => {
                    ("panics", sample.trials.iter().map(|trial| trial.bugs.len() as f64).collect())
                }
                _ => ("edges", sample.branches()),
            };
            rows.push(vec![
                format!("{unit} in {}", library.name),
                contender.name.clone(),
                median_and_range(&counts, 0),
                format!("{:.0}", median(&sample.speeds())),
            ]);
        }
    }
    Ok(table(&["measure", "engine", "median and range", "executions/s"], rows))
}

fn run(lab: &Lab, entry: &Entry, judge: &Path, time: Duration) -> Result<Trial> {
    let Entry { library, contender, program } = entry;
    let (tools, folder) = (&lab.tools, &lab.work(&entry.path()));
    empty_folder(folder)?;
    let job = Job {
        tools,
        library,
        program,
        contender,
        folder,
        cpus: &[0],
        is_pinned: false,
        time,
        timeout: TIMEOUT,
    };
    let started = SystemTime::now();
    let (campaign, mut trial) = job.run(|_| Ok(()))?;
    if library.measure == Measure::KnownBugs {
        let replayer = Replayer::new(tools, judge.into());
        for input in campaign.failures() {
            let seconds = written_after(&input, started)?.as_secs_f64();
            for place in panic_places(&replayer.report(&input, false)?) {
                note_bug(&mut trial.bugs, place, seconds);
            }
        }
    } else {
        let branches =
            libfuzzer::edges_of(judge, campaign.corpus_folders().iter().chain([&library.seeds]), folder)?;
        trial.coverage.push(Point { seconds: trial.seconds, branches });
    }
    Ok(trial)
}

/// The file, line and column of each panic, be it in the crate or in Rust's own library.
fn panic_places(report: &str) -> impl Iterator<Item = &str> {
    let panics = report.lines().filter(|line| line.starts_with("thread "));
    panics.filter_map(|line| Some(line.split_once(" panicked at ")?.1))
}

#[test]
fn the_judges_log_has_the_places_of_panics() {
    let cases: [(&str, &[&str]); 3] = [
        ("#64\tpulse  cov: 9 ft: 9\n#70\tINITED cov: 12 ft: 30\n#70\tDONE   cov: 12\n", &[]),
        (
            "#64\tpulse  cov: 9\nthread 'main' (7) panicked at src/a.rs:7:9:\nit panicked at once\n",
            &["src/a.rs:7:9:"],
        ),
        ("==1== ERROR: libFuzzer: timeout\n", &[]),
    ];
    for (log, places) in cases {
        assert_eq!(Vec::from_iter(panic_places(log)), places, "{log}");
    }
}
