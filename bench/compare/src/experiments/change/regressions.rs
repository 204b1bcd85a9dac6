//! Times each planted regression from a saturated corpus. Every campaign stops at its first failure.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::TIMEOUT_SECONDS;
use super::planted::Regression;
use crate::corpus::{files_in, written_after};
use crate::engines::{Contender, Engine, libfuzzer};
use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::insertion::{Insertion, patch, source};
use crate::process::Group;
use crate::report::{self, seconds, table};
use crate::results::{Trial, empty_folder};
use crate::samples;
use crate::schedule::Entry;

const WITH_DIFF: &str = "kraken-diff";

/// What a campaign has come to.
struct Outcome {
    started: SystemTime,
    executions: u64,
    /// The file in which it first saved an input that shows the bug.
    failing_input: Option<PathBuf>,
}

pub fn measure(lab: &Lab) -> Result<String> {
    let time = lab.time(40);
    let rounds = lab.trials(1);
    let regressions = Regression::chosen(lab)?;
    let contenders = [
        Contender::called(WITH_DIFF, Engine::Kraken),
        Contender::plain(Engine::Kraken),
        Contender::plain(Engine::Libfuzzer),
    ];
    let mut entries = Vec::new();
    let mut planted = HashMap::new();
    for regression in &regressions {
        let mut library = regression.changed()?;
        library.seeds = samples::existing_saturated(lab.options, regression.library)?;
        for contender in &contenders {
            let mut entry = Entry::build(&lab.tools, &library, contender)?;
            // Trials are kept under this name, and a library has several regressions.
            entry.library.name.clone_from(&regression.insertion.name);
            entries.push(entry);
        }
        planted.insert(&regression.insertion.name, (regression, lab.build(&regression.base()?)?));
    }

    let results = lab.run_trials("regressions", &entries, rounds, time, |entry| {
        let (regression, base) = &planted[&entry.library.name];
        let outcome = match entry.contender.is_peer() {
            true => run_libfuzzer(lab, entry, regression, time)?,
            false => run_kraken(lab, entry, regression, base, time)?,
        };
        let seconds = outcome.started.elapsed()?.as_secs_f64();
        let mut trial = Trial { seconds, executions: outcome.executions, ..Trial::default() };
        if let Some(input) = outcome.failing_input {
            trial
                .bugs
                .insert(entry.library.name.clone(), written_after(&input, outcome.started)?.as_secs_f64());
            fs::copy(input, regression.failing_input(lab))?;
        }
        Ok(trial)
    })?;

    let mut rows = Vec::new();
    for entry in entries.iter().step_by(contenders.len()).filter(|_| rounds > 0) {
        let bug = &entry.library.name;
        let summary = report::load(&entry.library, &contenders, rounds, &results)?;
        let times = summary.samples.iter().map(|sample| seconds(sample.time_to_bug(bug)));
        rows.push([bug.clone()].into_iter().chain(times).collect());
    }
    Ok(table(&["median seconds to", "with --diff", "without", "libFuzzer"], rows))
}

fn run_kraken(
    lab: &Lab,
    entry: &Entry,
    regression: &Regression,
    base: &Path,
    time: Duration,
) -> Result<Outcome> {
    let mut plan = Plan::new(lab, &entry.path(), &entry.program, 1).time(time).args(["--stop-on-finding"]);
    plan = plan.option("--timeout", format!("{TIMEOUT_SECONDS}s"));
    plan = plan.option("-i", &entry.library.seeds).option("--base", base);
    if entry.contender.name == WITH_DIFF {
        let Insertion { file, after_line, code, .. } = &regression.insertion;
        let changed = source(&entry.program, file);
        let path = entry.program.with_extension("patch");
        fs::write(&path, patch(changed.strip_prefix(lab.options.dir())?, *after_line, code))?;
        plan = plan.option("--diff", path);
    }
    let run = plan.run()?;
    let findings = run.findings()?;
    let finding = findings.iter().find(|finding| finding.functions().any(|name| name == regression.function));
    let failing_input = finding.map(|finding| finding.original());
    Ok(Outcome { started: run.started, executions: run.status()?.executions, failing_input })
}

fn run_libfuzzer(lab: &Lab, entry: &Entry, regression: &Regression, time: Duration) -> Result<Outcome> {
    let folder = lab.work(&entry.path());
    let artifacts = folder.join("artifacts");
    let corpus = folder.join("corpus");
    [&folder, &artifacts, &corpus].into_iter().try_for_each(|folder| empty_folder(folder))?;
    let mut command = Command::new(&entry.program);
    command.current_dir(&artifacts).arg(corpus).arg(&entry.library.seeds);
    command.args([format!("-max_total_time={}", time.as_secs()), format!("-timeout={TIMEOUT_SECONDS}")]);
    command.arg("-print_final_stats=1");
    // libFuzzer would stop at once, at an old leak of this Expat's.
    command.envs((regression.library == "expat").then_some(("ASAN_OPTIONS", "detect_leaks=0")));
    let started = SystemTime::now();
    let mut group = Group::start(&mut command, &[], &folder.join("libfuzzer.log"))?;
    group.finish()?;
    let log = group.log();
    let failing_input = files_in(&artifacts)?.pop().filter(|_| is_on_stack(&log, regression.function));
    Ok(Outcome { started, executions: libfuzzer::executions(&log), failing_input })
}

fn is_on_stack(log: &str, function: &str) -> bool {
    log.lines().any(|line| line.trim_start().starts_with('#') && line.contains(&format!(" in {function} ")))
}

#[test]
fn only_a_frame_of_the_function_counts() {
    for (log, expected) in [
        ("==1==ERROR\n    #0 0x55 in free (/lua+0x1)\n    #1 0x56 in str_rep /lstrlib.c:155:3\n", true),
        ("    #1 0x56 in str_repeat /lstrlib.c:155:3\n", false),
        ("\tNEW_FUNC[1/1]: 0x56 in str_rep /lstrlib.c:150\n#9 NEW cov: 3\n", false),
    ] {
        assert_eq!(is_on_stack(log, "str_rep"), expected, "{log}");
    }
}
