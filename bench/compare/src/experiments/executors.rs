//! Runs the same inputs through each way of running a program, on one core, and compares their times and their edges.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kraken_targets::conditions::Conditions;
use kraken_targets::forkserver::fallback::Executor;
use kraken_targets::spec::RunSpec;
use kraken_targets::target_file;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::lab::Lab;
use crate::corpus::files_in;
use crate::engines::{Contender, Engine};
use crate::library::Library;
use crate::process::{check_interrupt, first_cpus};
use crate::results::empty_folder;
use crate::statistics::median;
use crate::suite::{Build, Suite};

const MAX_INPUTS: usize = 1000;

/// How many new fork servers run an input whose edges differ, to see whether the program varies by itself.
const FRESH_RUNS: usize = 100;

/// What one pass over the inputs has shown.
struct Pass {
    seconds: f64,
    /// A hash of each input's counters, unless it has failed.
    edges: Vec<Option<u64>>,
    is_rewound: bool,
}

fn kraken(program: &Path, library: &Library, executor: Executor, inputs: &[Vec<u8>]) -> Result<Pass> {
    let arguments = library.arguments.iter().flatten().map(Into::into).collect();
    let spec = RunSpec { arguments, executor: Some(executor), ..RunSpec::default() };
    let mut runner = Conditions::none().restore(target_file::open(program)?, &spec)?.replayer.serve()?;
    runner.run(&[], None)?;
    let hash = |hash: u64, &count: &u8| hash.rotate_left(5).wrapping_mul(31) ^ u64::from(count);
    let (mut seconds, mut edges) = (0.0, Vec::new());
    for input in inputs {
        let started = Instant::now();
        let counters = runner.run(input, None)?;
        seconds += started.elapsed().as_secs_f64();
        edges.push(counters.map(|maps| maps.iter().flat_map(|map| map.hits).fold(0, hash)));
    }
    Ok(Pass { seconds, edges, is_rewound: executor == Executor::Auto && runner.obstacle().is_none() })
}

/// The seconds that AFL++'s fork server takes for `inputs`, less those for its start.
fn aflpp(lab: &Lab, program: &Path, library: &Library, inputs: &[Vec<u8>]) -> Result<f64> {
    let scratch = tempfile::tempdir_in("/dev/shm")?;
    let time = |inputs: &[Vec<u8>]| -> Result<f64> {
        let folder = scratch.path().join("inputs");
        empty_folder(&folder)?;
        inputs
            .iter()
            .enumerate()
            .try_for_each(|(nth, input)| fs::write(folder.join(nth.to_string()), input))?;
        let mut command = Command::new(lab.tools.tool("aflpp/afl-showmap"));
        command.args(["-q", "-C", "-t", "1000", "-i", "inputs", "-o", "map", "--"]).arg(program);
        command.args(library.arguments.iter().flatten()).current_dir(scratch.path());
        let started = Instant::now();
        command.stdout(Stdio::null()).stderr(Stdio::null()).status().context("cannot run afl-showmap")?;
        ensure!(scratch.path().join("map").exists(), "afl-showmap has not run {}", program.display());
        Ok(started.elapsed().as_secs_f64())
    };
    Ok(time(&[&inputs[..1], inputs].concat())? - time(&inputs[..1])?)
}

pub fn measure(lab: &Lab) -> Result<String> {
    let mut programs = Vec::new();
    let names = Suite::Programs.libraries().join(" ");
    for build in [Build::Plain, Build::Sanitized] {
        for name in lab.libraries(&names) {
            let library = Library::bundled(name, build)?;
            let peer = Contender::plain(Engine::AflppPlain).build(&lab.tools, &library)?;
            programs.push((lab.build(&library)?, peer, library));
        }
    }
    let mut one_cpu = CpuSet::new();
    one_cpu.set(first_cpus(1)?[0]);
    sched_setaffinity(None, &one_cpu)?;
    let mut report = String::from(
        "program, build: µs of AFL++, fork, auto; AFL++ over auto; inputs whose edges differ, of those on which forks agree\n",
    );
    for (own, peer, library) in programs.iter().filter(|_| lab.trials(1) > 0) {
        let corpus = lab.options.dir().join("work/programs").join(&library.name).join("kraken/out/corpus");
        let files = files_in(&corpus).context("run --suite programs first")?;
        let mut inputs = files.iter().take(MAX_INPUTS).map(fs::read).collect::<Result<Vec<_>, _>>()?;
        // A failure costs a report and a new server, which is no part of an execution's time.
        let mut edges = kraken(own, library, Executor::Fork, &inputs)?.edges;
        let mut results = edges.iter();
        inputs.retain(|input| results.next().is_some_and(Option::is_some) && !input.is_empty());
        edges = kraken(own, library, Executor::Fork, &inputs)?.edges;
        let (mut times, mut is_rewound) = (<[Vec<f64>; 3]>::default(), true);
        let (mut differing, mut flaky) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..lab.trials(3) {
            check_interrupt()?;
            let [auto, fork] =
                [Executor::Auto, Executor::Fork].map(|executor| kraken(own, library, executor, &inputs));
            let (auto, fork) = (auto?, fork?);
            differing.extend((0..inputs.len()).filter(|&nth| auto.edges[nth] != edges[nth]));
            flaky.extend((0..inputs.len()).filter(|&nth| fork.edges[nth] != edges[nth]));
            is_rewound &= auto.is_rewound;
            let seconds = [aflpp(lab, peer, library, &inputs)?, fork.seconds, auto.seconds];
            times
                .iter_mut()
                .zip(seconds)
                .for_each(|(all, seconds)| all.push(seconds * 1e6 / inputs.len() as f64));
        }
        for nth in &differing - &flaky {
            for _ in 0..FRESH_RUNS {
                if kraken(own, library, Executor::Fork, &inputs[nth..=nth])?.edges[0] != edges[nth] {
                    flaky.insert(nth);
                    break;
                }
            }
        }
        let [peer, fork, auto] = times.each_ref().map(|all| median(all));
        report += &format!(
            "{}, {}: {peer:.0}, {fork:.0}, {auto:.0}{}; {:.2}; {} of {}\n",
            library.name,
            library.build.name(),
            if is_rewound { "" } else { " (forked)" },
            peer / auto,
            differing.difference(&flaky).count(),
            inputs.len() - flaky.len()
        );
    }
    Ok(report)
}
