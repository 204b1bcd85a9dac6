//! Compares Kraken's states of changed lines with llvm-cov's. Every line of each file that has a planted regression
//! counts as changed.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::planted::Regression;
use crate::corpus::files_in;
use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::insertion::{patch, source};
use crate::judge::Judge;
use crate::report::table;
use crate::samples;
use crate::suite::Build;

#[derive(Deserialize)]
struct Report {
    lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    file: String,
    line: u32,
    state: String,
}

#[derive(Debug, Default, PartialEq)]
struct Agreement {
    /// The lines that both count, and on which they agree.
    same: u32,
    different: u32,
    only_llvm_cov: u32,
}

pub fn measure(lab: &Lab) -> Result<String> {
    let mut rows = Vec::new();
    for regressions in Regression::chosen(lab)?.chunk_by(|a, b| a.library == b.library) {
        let library = regressions[0].base()?;
        let saturated = samples::existing_saturated(lab.options, &library.name)?;
        let program = lab.build(&library)?;
        let judge = Judge::build(&lab.tools, &library, Build::Unoptimised)?;

        // A campaign of one execution makes the work folder that the report needs.
        let run =
            Plan::new(lab, &format!("lines-{}", library.name), &program, 1).option("--runs", "1").run()?;
        let corpus = run.work.join("corpus");
        for input in files_in(&saturated)? {
            fs::copy(&input, corpus.join(input.strip_prefix(&saturated)?))?;
        }
        let lcov = judge.lines(&lab.tools, &corpus, &run.work.with_file_name("judge"))?;

        let mut whole_files = String::new();
        for file in BTreeSet::from_iter(regressions.iter().map(|one| one.insertion.file)) {
            let path = source(&program, file);
            whole_files += &patch(path.strip_prefix(lab.options.dir())?, 0, &fs::read_to_string(&path)?);
        }
        let path = run.work.with_file_name("patch");
        fs::write(&path, whole_files)?;
        let report: Report = run.ask(&["report", "--diff", &path.to_string_lossy()])?;

        let Agreement { same, different, only_llvm_cov } = agreement(&report.lines, &lcov);
        let share = format!("{:.1}%", 100.0 * f64::from(same) / f64::from(same + different));
        rows.push(vec![library.name, (same + different).to_string(), share, only_llvm_cov.to_string()]);
    }
    Ok(table(&["library", "lines that both count", "agree", "only llvm-cov counts"], rows))
}

/// The two builds have their sources in different folders, so only a file's name tells it.
fn file_name(path: &str) -> &Path {
    Path::new(path).file_name().unwrap_or_default().as_ref()
}

fn agreement(lines: &[Line], lcov: &str) -> Agreement {
    let mut is_reached = HashMap::new();
    let mut file = "";
    for record in lcov.lines() {
        if let Some(path) = record.strip_prefix("SF:") {
            file = path;
        } else if let Some((line, count)) = record.strip_prefix("DA:").and_then(|rest| rest.split_once(',')) {
            is_reached.insert((file_name(file), line.parse().ok()), count != "0");
        }
    }
    let mut agreement = Agreement::default();
    for line in lines {
        match (line.state.as_str(), is_reached.get(&(file_name(&line.file), Some(line.line)))) {
            (_, None) => {}
            ("reached", Some(true)) | ("unreached", Some(false)) => agreement.same += 1,
            ("reached" | "unreached", _) => agreement.different += 1,
            _ => agreement.only_llvm_cov += 1,
        }
    }
    agreement
}

#[test]
fn a_line_counts_by_what_both_say() {
    let lcov = "SF:/judge/a.c\nDA:1,5\nDA:2,0\nend_of_record\nSF:/judge/b.c\nDA:3,1\n";
    for (line, state, [same, different, only_llvm_cov]) in [
        (1, "reached", [1, 0, 0]),
        (2, "unreached", [1, 0, 0]),
        (1, "unreached", [0, 1, 0]),
        (2, "reached", [0, 1, 0]),
        (1, "no-code", [0, 0, 1]),
        (3, "reached", [0, 0, 0]),
    ] {
        let lines = [Line { file: "kraken/a.c".into(), line, state: state.into() }];
        assert_eq!(agreement(&lines, lcov), Agreement { same, different, only_llvm_cov }, "{line} {state}");
    }
}
