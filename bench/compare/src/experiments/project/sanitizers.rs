//! Times the bugs of `programs/sanitizers.c` in one campaign on three builds, and in three that share its time.

use anyhow::Result;

use crate::bugs::judge::{BugTimes, note_bug};
use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::report::{seconds, table};
use crate::schedule::both;
use crate::statistics::median_time;

const SANITIZERS: [&str; 3] = ["address", "undefined", "memory"];
const SHARES: u32 = SANITIZERS.len() as u32;
/// The function of each bug is named after its sanitizer and one of these.
const WAYS: [&str; 3] = ["branch", "path", "value"];

pub fn measure(lab: &Lab) -> Result<String> {
    let time = lab.time(30);
    let builds = SANITIZERS.map(|sanitizer| lab.folder.join(sanitizer));
    for (sanitizer, program) in SANITIZERS.iter().zip(&builds) {
        lab.compile("sanitizers.c", sanitizer, program)?;
    }
    let in_one = || {
        let plan = Plan::new(lab, "together", &builds[0], 1).options("--also", &builds[1..]);
        bug_times([plan.time(time)], 1)
    };
    let in_three = || {
        let plans = SANITIZERS.iter().zip(&builds).map(|(name, program)| Plan::new(lab, name, program, 1));
        bug_times(plans.map(|plan| plan.time(time / SHARES)), SHARES)
    };
    let trials = (0..lab.trials(5)).map(|_| both(in_one, in_three));
    let (together, separate): (Vec<_>, Vec<_>) = trials.collect::<Result<_>>()?;

    let cell = |trials: &[BugTimes], bug: &str| {
        let times: Vec<_> = trials.iter().map(|trial| trial.get(bug).copied()).collect();
        format!("{} (found in {})", seconds(median_time(&times)), times.iter().flatten().count())
    };
    let bugs = SANITIZERS.iter().flat_map(|sanitizer| WAYS.map(|way| format!("{sanitizer}_{way}")));
    let rows = bugs.map(|bug| vec![bug.clone(), cell(&together, &bug), cell(&separate, &bug)]);
    Ok(table(&["median seconds of CPU to", "one campaign", "three campaigns"], rows.collect()))
}

/// Runs the campaigns in turn, and returns the seconds of CPU to each bug if `sharing` campaigns share a core.
fn bug_times<'a>(plans: impl IntoIterator<Item = Plan<'a>>, sharing: u32) -> Result<BugTimes> {
    let mut times = BugTimes::new();
    for plan in plans {
        let run = plan.ignoring_leaks().run()?;
        for finding in run.findings()? {
            let seconds = run.seconds_to(&finding)? * f64::from(sharing);
            note_bug(&mut times, finding.functions().next().unwrap_or_default(), seconds);
        }
    }
    Ok(times)
}
