//! AFL++ in LTO mode, which brings the automatic dictionary, with its libFuzzer driver, which brings
//! persistent mode and input through shared memory.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::{Campaign, Engine, Job, STOP_TIMEOUT, expect_running, numbers_after};
use crate::corpus::files_in;
use crate::library::Library;
use crate::options::checkout;
use crate::process::{Group, output_of};
use crate::results::remove_folder;
use crate::toolchain::{Compiler, Toolchain};

const CMPLOG_BUILD: &str = "aflpp-cmplog";

/// What LTO mode with CmpLog loads. The other passes would double the time to build.
const COMPILER_PARTS: [&str; 9] = [
    "./afl-cc",
    "./afl-compiler-rt.o",
    "./afl-compiler-rt-64.o",
    "./SanitizerCoverageLTO.so",
    "./afl-llvm-lto-instrumentlist.so",
    "./cmplog-routines-pass.so",
    "./cmplog-instructions-pass.so",
    "./cmplog-switches-pass.so",
    "./split-switches-pass.so",
];

const SWITCHES: [&str; 7] = [
    "AFL_NO_UI",
    "AFL_FAST_CAL",
    "AFL_IGNORE_SEED_PROBLEMS",
    // Each instance is already pinned to its core.
    "AFL_NO_AFFINITY",
    // These two stand in for changing the system's settings.
    "AFL_SKIP_CPUFREQ",
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES",
    // In minutes: the least allowed. The default, 20, is longer than a trial.
    "AFL_SYNC_TIME",
];

/// The secondaries take these in turn, for the variety that AFL++'s guide asks for.
const SECONDARIES: [&str; 10] = [
    "-p explore",
    "-p fast -P explore",
    "-p exploit -P exploit -a binary",
    "-p coe -P explore -a ascii",
    "-p rare -L 0",
    "-p lin -Z -a binary",
    "-p quad -P explore -a ascii",
    "-p explore -P exploit -a binary",
    "-p fast -P explore -a ascii",
    "-p rare",
];

pub fn fuzzer(tools: &Toolchain) -> PathBuf {
    tools.tool("aflpp/afl-fuzz")
}

pub fn build(tools: &Toolchain, library: &Library, engine: Engine) -> Result<PathBuf> {
    if !tools.tool("aflpp/libAFLDriver.a").exists() {
        build_aflpp(tools).context("cannot build AFL++")?;
    }
    // AFL_DONT_OPTIMIZE only keeps the wrapper from adding flags of its own to -O2.
    let variables = ["AFL_QUIET", "AFL_DONT_OPTIMIZE", "AFL_LLVM_CMPLOG"].map(|switch| (switch, "1"));
    let compiler = |name, variables| Compiler {
        name,
        cc: tools.tool("aflpp/afl-clang-lto"),
        cxx: tools.tool("aflpp/afl-clang-lto++"),
        flags: "-O2",
        engine: "-fsanitize=fuzzer".into(),
        variables,
    };
    if engine == Engine::Aflpp {
        tools.build(&compiler(CMPLOG_BUILD, &variables[..]), library)?;
    }
    tools.build(&compiler("aflpp", &variables[..2]), library)
}

/// The driver comes last, so it marks a finished build.
fn build_aflpp(tools: &Toolchain) -> Result<()> {
    ensure!(tools.llvm("ld.lld").exists(), "{} is missing: install lld", tools.llvm("ld.lld").display());
    eprintln!("Building AFL++");
    let folder = tools.tool("aflpp");
    remove_folder(&folder)?;
    output_of(Command::new("cp").arg("-R").arg(fetch_source()?).arg(&folder))?;
    let make = |arguments: &[&str]| {
        let mut command = Command::new("make");
        command.current_dir(&folder).args(arguments).envs([("NO_PYTHON", "1"), ("AFL_NO_X86", "1")]);
        command.env_remove("CFLAGS").env_remove("CXXFLAGS").env("LLVM_CONFIG", tools.llvm("llvm-config"));
        output_of(command.env("CC", tools.llvm("clang")).env("CXX", tools.llvm("clang++")))
    };
    let jobs = format!("-j{}", std::thread::available_parallelism()?);
    make(&[&jobs, "afl-fuzz", "afl-showmap"])?;
    make(&[&[&jobs, "-f", "GNUmakefile.llvm"], &COMPILER_PARTS[..]].concat())?;
    make(&["-C", "utils/aflpp_driver", "libAFLDriver.a"]).map(drop)
}

fn fetch_source() -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["metadata", "--locked", "--format-version", "1"]);
    let metadata = output_of(cargo.current_dir(checkout().join("bench/compare/aflpp-source")))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages
        .find(|package| package["name"] == "cargo-afl-common")
        .and_then(|package| package["manifest_path"].as_str());
    Ok(PathBuf::from(manifest.context("cargo did not fetch cargo-afl-common")?).with_file_name("AFLplusplus"))
}

pub struct AflPlusPlus {
    /// Each with its folder, and that of its input file.
    instances: Vec<(Group, PathBuf, Option<TempDir>)>,
}

impl AflPlusPlus {
    pub fn start(job: &Job) -> Result<Self> {
        std::fs::create_dir(job.output())?;
        Ok(Self {
            instances: (0..job.cpus.len()).map(|index| start_instance(job, index)).collect::<Result<_>>()?,
        })
    }
}

fn start_instance(job: &Job, index: usize) -> Result<(Group, PathBuf, Option<TempDir>)> {
    let name = format!("instance-{index}");
    let mut command = Command::new(fuzzer(job.tools));
    command.envs(SWITCHES.map(|switch| (switch, "1")));
    command.arg("-i").arg(&job.library.seeds).arg("-o").arg(job.output());
    command.args(["-t", &job.timeout.as_millis().to_string()]);
    // A program's input is in memory, as AFL++'s guide asks.
    let memory = job.library.arguments.is_some().then(|| tempfile::tempdir_in("/dev/shm")).transpose()?;
    command.envs(memory.iter().map(|folder| ("AFL_TMPDIR", folder.path())));
    // Alone, an instance runs with AFL++'s defaults, which are a secondary's.
    command.args([if index == 0 && job.cpus.len() > 1 { "-M" } else { "-S" }, &name]);
    if index > 0 {
        command.args(SECONDARIES[(index - 1) % SECONDARIES.len()].split(' '));
    }
    if index > 0 && index.is_multiple_of(2) {
        command.env("AFL_DISABLE_TRIM", "1");
    }
    // Given a CmpLog build, version 4.40c runs every input on it, so AFL++ may be better off without one.
    if let Some(level) = ["2", "2AT"].get(index).filter(|_| job.contender.engine == Engine::Aflpp) {
        command.arg("-c").arg(job.tools.program(CMPLOG_BUILD, job.library)).args(["-l", level]);
    }
    if let Some(dictionary) = &job.library.dictionary {
        command.arg("-x").arg(dictionary);
    }
    command.arg("--").arg(job.program).args(job.library.arguments.iter().flatten());
    Ok((job.spawn(&mut command, &job.cpus[index..=index], &name)?, job.output().join(name), memory))
}

impl Campaign for AflPlusPlus {
    fn corpus_folders(&self) -> Vec<PathBuf> {
        self.instances.iter().map(|(_, folder, _)| folder.join("queue")).collect()
    }

    fn failures(&self) -> Vec<PathBuf> {
        self.instances
            .iter()
            .flat_map(|(_, folder, _)| files_in(&folder.join("crashes")).unwrap_or_default())
            .collect()
    }

    fn supervise(&mut self, _: Duration) -> Result<()> {
        self.instances.iter_mut().try_for_each(|(group, ..)| expect_running(group))
    }

    fn finish(&mut self) -> Result<u64> {
        self.instances.iter().for_each(|(group, ..)| group.signal(libc::SIGINT));
        let mut total = 0;
        for (group, folder, _) in &mut self.instances {
            group.wait(STOP_TIMEOUT);
            let statistics = std::fs::read_to_string(folder.join("fuzzer_stats")).unwrap_or_default();
            total += executions(&statistics).ok_or_else(|| group.failure("it wrote no statistics"))?;
        }
        Ok(total)
    }
}

fn executions(fuzzer_stats: &str) -> Option<u64> {
    numbers_after("\nexecs_done", fuzzer_stats).next()
}

#[test]
fn executions_come_from_fuzzer_stats() {
    assert_eq!(
        executions("cycles_done       : 2\nexecs_done        : 4711\nexecs_per_sec     : 9.50\n"),
        Some(4711)
    );
    assert_eq!(executions(""), None);
}
