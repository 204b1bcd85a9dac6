//! Checks a target, by reading it and by fuzzing it for a moment.

use std::time::Duration;

use anyhow::{Context, Result};
use kraken_campaign::config::modes::Parallelism;
use kraken_coverage::RepeatedRuns;
use kraken_manager::plan::CampaignOptions;
use kraken_manager::run::settings::Settings;
use kraken_manager::{run, warnings};
use kraken_os::signals::SignalFlags;
use kraken_os::text::shell_word;
use kraken_policy::roles::Role;
use kraken_targets::gaps::{self, Gaps};
use kraken_targets::info::{MissingLibrary, TargetInfo};
use kraken_targets::replay::Replayer;
use kraken_targets::{Kind, target_file};
use kraken_triage::events::CampaignEvent;
use kraken_workdir::metrics::{SPEED, STABILITY};
use kraken_workdir::{WorkDir, seeds};

use super::{Diagnosis, Grade, remedies};
use crate::ui::start_progress;

/// How long the target is fuzzed for.
const TRIAL_TIME: Duration = Duration::from_secs(3);
/// A target with fewer executions a second than this gets a warning.
const GOOD_SPEED: f64 = 200.0;
/// A target with a lower stability than this gets a warning.
const GOOD_STABILITY: f64 = 0.9;

/// Checks how the target and its instrumented libraries were built, by reading their files.
fn check_build(replayer: &Replayer, info: TargetInfo) -> [Diagnosis; 3] {
    let target = &replayer.target;
    let has = |section| target_file::has_section(&target.pinned, section);
    // The other languages check their own memory, and print the lines of a stack themselves.
    let is_native = target.facts.language.has_plugin;
    let gaps = Gaps::of(target, &replayer.libraries());
    let lacks_lines = (is_native && !has(".debug_line")).then(|| "missing".into()).or(gaps.of_lines());
    let sanitizer = gaps.of_sanitizer().unwrap_or(gaps.sanitizer.unwrap_or("none for memory").into());
    let form = if target.kind == Kind::Harness { "a harness" } else { "a program" };
    [
        Diagnosis::good(
            "instrumentation",
            format!("{form} with {} edges and {} regions", info.edges, info.regions),
        )
        .unless(is_native && !has("kraken_flow"), Grade::Warning, remedies::NO_PLUGIN)
        .unless(is_native && info.edges < 10, Grade::Warning, remedies::FEW_EDGES)
        .unless(target.facts.has_pc_guards, Grade::Warning, warnings::PC_GUARDS),
        Diagnosis::good("sanitizer", sanitizer)
            .unless(is_native && gaps.sanitizer.is_none(), Grade::Warning, remedies::NO_SANITIZER)
            .unless(gaps.of_sanitizer().is_some(), Grade::Warning, gaps::REMEDY),
        Diagnosis::good("line numbers", lacks_lines.as_deref().unwrap_or("present")).unless(
            lacks_lines.is_some(),
            Grade::Warning,
            remedies::NO_LINES,
        ),
    ]
}

/// Checks how the target behaves under fuzzing. It uses a temporary work folder, which is kept if it has a finding.
fn check_fuzzing(replayer: &Replayer, info: TargetInfo, given: Vec<Vec<u8>>) -> Result<Vec<Diagnosis>> {
    let signals = &SignalFlags::from_signals()?;
    let mut scratch = tempfile::Builder::new()
        .prefix("kraken-doctor-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let options = CampaignOptions {
        cap: 1,
        time: Some(TRIAL_TIME),
        parallelism: Parallelism::Fixed,
        roles: vec![Role::Plain],
        ..CampaignOptions::default()
    };
    let settings =
        Settings { waits_for_start: true, ..Settings::new(replayer.clone(), scratch.path().into(), options) };
    run::run(&settings, info, given, None, None, signals, &mut |_: CampaignEvent| ())?;
    let folder = WorkDir::open(&settings.folder)?;
    let mut status = folder.status()?;
    // The campaign's own figure counts the time in which the target initialised itself.
    status.executions_per_second = status.executions as f64 / TRIAL_TIME.as_secs_f64();
    scratch.disable_cleanup(status.findings > 0);
    let mut inputs = vec![Vec::new(), vec![b'a'; 64]];
    inputs.extend(seeds::read(&folder.corpus())?);
    let repeats = RepeatedRuns::of(replayer, &inputs, start_progress)?;
    let input_matters = status.findings > 0 || repeats.input_affects_coverage();
    let stability = repeats.stability().min(status.stability.unwrap_or(1.0));
    let (speed_remedy, input_remedy) = if replayer.target.kind == Kind::Program {
        (remedies::SLOW_PROGRAM, warnings::PROGRAM_IGNORES_INPUT)
    } else {
        (remedies::SLOW_HARNESS, warnings::HARNESS_IGNORES_INPUT)
    };
    let findings_remedy =
        format!("{}: kraken findings {}", remedies::SHALLOW_BUGS, shell_word(&settings.folder));
    Ok(vec![
        Diagnosis::good("failures", format!("{} findings in {} s", status.findings, TRIAL_TIME.as_secs()))
            .unless(status.findings > 0, Grade::Warning, findings_remedy),
        Diagnosis::good("speed", format!("{} on one worker", SPEED.show(&status))).unless(
            status.executions_per_second < GOOD_SPEED,
            Grade::Warning,
            speed_remedy,
        ),
        Diagnosis::good("stability", STABILITY.format(stability)).unless(
            stability < GOOD_STABILITY,
            Grade::Warning,
            remedies::FLAKY,
        ),
        Diagnosis::good(
            "input",
            if input_matters { "it affects coverage" } else { "every input has the same coverage" },
        )
        .unless(!input_matters, Grade::Problem, input_remedy),
    ])
}

/// Hands `on_diagnosis` each diagnosis as it is made.
pub(crate) fn check_target(
    replayer: Result<Replayer>,
    seeds: Vec<Vec<u8>>,
    on_diagnosis: &mut dyn FnMut(Diagnosis),
) -> Result<()> {
    let (replayer, info) =
        match replayer.and_then(|replayer| TargetInfo::take(&replayer.target).map(|info| (replayer, info))) {
            Ok(both) => both,
            Err(error) => {
                on_diagnosis(match error.downcast_ref::<MissingLibrary>() {
                    Some(missing) => Diagnosis::good("libraries", missing.fact()).unless(
                        true,
                        Grade::Problem,
                        MissingLibrary::REMEDY,
                    ),
                    None => Diagnosis::problem("instrumentation", &error, remedies::NO_TARGET),
                });
                return Ok(());
            }
        };
    check_build(&replayer, info).into_iter().for_each(&mut *on_diagnosis);
    match check_fuzzing(&replayer, info, seeds) {
        Ok(diagnoses) => diagnoses.into_iter().for_each(on_diagnosis),
        Err(error) => on_diagnosis(Diagnosis::problem("fuzzing", &error, remedies::NO_CAMPAIGN)),
    }
    Ok(())
}
