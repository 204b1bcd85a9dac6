//! Checks a target, by reading it and by fuzzing it for a moment.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use kraken_campaign::folder::Folder;
use kraken_campaign::manager::{self, News};
use kraken_campaign::metrics::{SPEED, STABILITY};
use kraken_campaign::replay::Replayer;
use kraken_campaign::requests::Requests;
use kraken_campaign::settings::{Parallelism, Selection, Settings};
use kraken_campaign::survey::Survey;
use kraken_campaign::target::{Kind, Target};
use kraken_campaign::text::shell_word;

use super::{Diagnosis, Grade};
use crate::coverage::{Gauge, Numbering};
use crate::{seeds, target};

const TRIAL: Duration = Duration::from_secs(3);
/// Executions a second below which a target is slow, and the least stability that is no worry.
const SLOW: f64 = 200.0;
const STEADY: f64 = 0.9;
/// How many inputs are compared, and how often each is run for that.
const COMPARED: usize = 64;
const REPEATS: usize = 3;

fn build(target: &Target, survey: Survey) -> Result<[Diagnosis; 3]> {
    let section = |name| target::sections(target.pinned(), name);
    let (symbols, has_lines) = (section(".dynstr")?, !section(".debug_line")?.is_empty());
    let has = |symbol: &str| symbols.split(|&byte| byte == 0).any(|name| name == symbol.as_bytes());
    let sanitizer = [("__asan_init", "ASan"), ("__msan_init", "MSan"), ("__tsan_init", "TSan")]
        .into_iter()
        .find(|known| has(known.0));
    let form = if target.kind == Kind::Harness { "a harness" } else { "a program" };
    Ok([
        Diagnosis::good("instrumentation", format!("{form} with {} edges and {} regions", survey.edges, survey.regions))
            .unless(section("kraken_flow")?.is_empty(), Grade::Warning, "it was compiled without Kraken's plugin, so there are no regions or blockers: compile it with kraken-cc")
            .unless(survey.edges < 10, Grade::Warning, "that is very few: compile the code under test with kraken-cc too, not only the harness"),
        Diagnosis::good("sanitizer", sanitizer.map_or("none for memory", |known| known.1))
            .unless(sanitizer.is_none(), Grade::Warning, "most memory errors of C and C++ go unseen: build with -fsanitize=address"),
        Diagnosis::good("line numbers", if has_lines { "present" } else { "missing" })
            .unless(!has_lines, Grade::Warning, "build with -g, and do not strip, so that findings and reports name files and lines"),
    ])
}

/// Whether two of `inputs` differ in features that come every time.
fn inputs_matter(replayer: &Replayer, inputs: &[Vec<u8>]) -> Result<bool> {
    let inputs = &inputs[..inputs.len().min(COMPARED)];
    let (mut numbering, mut runs) = (Numbering::default(), vec![Vec::new(); inputs.len()]);
    // The first round also runs the code that a process runs only once.
    Gauge { replayer, processes: 1, traces: false }.measure(
        &[inputs; 1 + REPEATS].concat(),
        |index, measurement| {
            if index >= inputs.len() {
                runs[index % inputs.len()].push(BTreeSet::from_iter(numbering.features(measurement)));
            }
        },
    )?;
    runs.retain(|runs| !runs.is_empty());
    let is_telling = |one: &Vec<BTreeSet<u32>>, feature: &u32| {
        one.iter().all(|run| run.contains(feature))
            && runs.iter().any(|other| other.iter().all(|run| !run.contains(feature)))
    };
    Ok(runs.iter().any(|one| one[0].iter().any(|feature| is_telling(one, feature))))
}

/// Fuzzes in a temporary folder, which is kept if it has a finding.
fn behaviour(
    replayer: &Replayer,
    survey: Survey,
    given: Vec<Vec<u8>>,
    requests: &Requests,
) -> Result<Vec<Diagnosis>> {
    let mut scratch = tempfile::Builder::new()
        .prefix("kraken-doctor-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let Replayer { target, limits, checks, .. } = replayer.clone();
    let settings = Settings {
        target,
        limits,
        checks,
        folder: scratch.path().into(),
        cap: 1,
        time: Some(TRIAL),
        runs: None,
        stop_on_finding: false,
        parallelism: Parallelism::Fixed,
        selection: Selection::Aco,
        max_len: None,
        only_ascii: false,
        seed: None,
        dictionary: Vec::new(),
    };
    manager::run(&settings, survey, given, requests, &mut |_: News| ())?;
    let folder = Folder::open(&settings.folder)?;
    let (status, is_program) = (folder.status(&mut drop)?, settings.target.kind == Kind::Program);
    scratch.disable_cleanup(status.findings > 0);
    let mut inputs = vec![Vec::new(), vec![b'a'; 64]];
    inputs.extend(seeds::read(&folder.corpus(), &mut drop)?);
    let matters = status.findings > 0 || inputs_matter(replayer, &inputs)?;
    let (faster, reading) = match is_program {
        true => (
            "each input starts a process: use __AFL_LOOP, or write a harness",
            "give @@ after -- where it wants a file's name, and check its other arguments",
        ),
        false => (
            "move set-up into LLVMFuzzerInitialize, avoid files, sleeps and printing, and build with -O1 or more",
            "hand `data` to code that is compiled with kraken-cc, and give seeds with -i if it first checks a header",
        ),
    };
    Ok(vec![
        Diagnosis::good("failures", format!("{} findings in {} s", status.findings, TRIAL.as_secs()))
            .unless(status.findings > 0, Grade::Warning, format!("bugs so shallow cost speed, so fix them first: kraken findings {}", shell_word(&settings.folder))),
        Diagnosis::good("speed", format!("{} on one worker", SPEED.show(&status))).unless(status.executions_per_second < SLOW, Grade::Warning, faster),
        Diagnosis::good("stability", STABILITY.show(&status)).unless(
            status.stability.is_some_and(|share| share < STEADY),
            Grade::Warning,
            "the same input takes different paths: reset global state for each input, and fix seeds, clocks and threads",
        ),
        Diagnosis::good("input", if matters { "it affects coverage" } else { "every input has the same coverage" }).unless(!matters, Grade::Problem, reading),
    ])
}

/// Hands `tell` each diagnosis as it is made.
pub(crate) fn examine(
    replayer: Result<Replayer>,
    seeds: Vec<Vec<u8>>,
    tell: &mut dyn FnMut(Diagnosis),
) -> Result<()> {
    let (replayer, survey) =
        match replayer.and_then(|replayer| Survey::take(&replayer.target).map(|survey| (replayer, survey))) {
            Ok(both) => both,
            Err(error) => {
                tell(Diagnosis::problem(
                    "instrumentation",
                    &error,
                    "build it with kraken-cc, and see that it starts by itself",
                ));
                return Ok(());
            }
        };
    build(&replayer.target, survey)?.into_iter().for_each(&mut *tell);
    match behaviour(&replayer, survey, seeds, &Requests::from_signals()?) {
        Ok(diagnoses) => diagnoses.into_iter().for_each(tell),
        Err(error) => tell(Diagnosis::problem(
            "fuzzing",
            &error,
            "run it by itself on an empty file, and mend what stops it",
        )),
    }
    Ok(())
}
