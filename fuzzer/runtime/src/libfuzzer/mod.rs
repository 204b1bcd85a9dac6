//! The target as a libFuzzer program. `docs/libfuzzer.md` lists where the two differ.

mod artifacts;
mod fuzz;
mod merge;
mod minimize;
mod progress;
mod replay;
mod session;
mod set_cover;

use std::ffi::c_int;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kraken_campaign::config::modes::random_seed;
use kraken_campaign::logging::{self, Style};
use kraken_os::text::shell_word;
use kraken_os::watch::Limits;
use kraken_targets::checks::Checks;
use kraken_targets::flags::{Flags, Remark};
use kraken_targets::inputs::dictionary;
use kraken_targets::replay::Replayer;
use kraken_targets::{Kind, ReportStyle, Target};
use libafl_kraken::shim::{Range, Section, ranges};

use crate::harness::arguments::Arguments;
use crate::harness::fault::{Fault, Statuses, USUAL_STATUSES};
use crate::harness::{Callback, shim};
use crate::start_command::StartCommand;

const SIGNAL_FLAGS: [(&str, c_int); 6] = [
    ("handle_segv", libc::SIGSEGV),
    ("handle_bus", libc::SIGBUS),
    ("handle_abrt", libc::SIGABRT),
    ("handle_ill", libc::SIGILL),
    ("handle_fpe", libc::SIGFPE),
    ("handle_trap", libc::SIGTRAP),
];

/// What the command line asks for, in every mode.
#[derive(Debug)]
struct Invocation {
    start_command: StartCommand,
    flags: Flags,
    limits: Limits,
    checks: Checks,
    max_len: Option<usize>,
    seed: u64,
    dictionary: Vec<Vec<u8>>,
}

impl Invocation {
    /// Returns a replayer that runs this target in processes of its own.
    fn replayer(&self) -> Result<Replayer> {
        let mut target =
            Target::new(&self.start_command.file, Kind::Harness).context("cannot open the target")?;
        target.arguments = self.start_command.words[1..].to_vec();
        // Under libFuzzer's flags a target goes on after a warning of UBSan's, so that is no failure.
        target.variables = vec![("UBSAN_OPTIONS".into(), "halt_on_error=0".into())];
        Ok(Replayer { target, limits: self.limits, checks: self.checks, reports: ReportStyle::Raw })
    }

    fn statuses(&self) -> Statuses {
        let mut statuses = [self.flags.number("error_exitcode") as c_int; 6];
        statuses[Fault::Timeout as usize] = self.flags.number("timeout_exitcode") as c_int;
        statuses[Fault::Memory as usize] = USUAL_STATUSES[Fault::Memory as usize];
        statuses
    }

    fn signals(&self) -> Vec<c_int> {
        SIGNAL_FLAGS
            .into_iter()
            .filter(|(flag, _)| self.flags.is_on(flag))
            .map(|(_, signal)| signal)
            .collect()
    }

    fn is_verbose(&self) -> bool {
        self.flags.is_on("verbosity")
    }

    /// Checks that a folder which is to be written exists, or makes it if the flags say so.
    fn require_folder(&self, folder: &Path) -> Result<()> {
        let name = folder.display();
        if self.flags.is_on("create_missing_dirs") {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {name}"))?;
        }
        ensure!(folder.is_dir(), "The required directory \"{name}\" does not exist");
        Ok(())
    }
}

/// Returns the exit status.
pub(crate) fn run(mut arguments: Arguments, callback: Callback) -> Result<c_int> {
    fill_standard_streams()?;
    let start_command =
        StartCommand::of_this_process().context("cannot find out how the target was started")?;
    arguments.initialise();
    crate::harness::streams::flush_streams();
    fill_standard_streams()?;

    let (flags, remarks) = Flags::parse(arguments.words().get(1..).unwrap_or_default())?;
    let style = Style { warning: "WARNING: ", note: "INFO: ", print: |line| say!("{line}") };
    logging::init(style, flags.number("verbosity") > 1);
    remarks.iter().for_each(Remark::log);
    if flags.is_on("help") {
        let name = shell_word(start_command.words[0].as_ref());
        say!("A Kraken fuzz target, which takes libFuzzer's flags.\n");
        say!("  {name} [-flag=value...] [FOLDER...]  fuzz, adding new inputs to the first folder");
        say!("  {name} [-flag=value...] FILE...  run these inputs");
        say!("  kraken fuzz {name}  fuzz on every core, and go on after a crash\n\n{}", Flags::help());
        return Ok(0);
    }
    let rss_limit_mb = flags.positive("rss_limit_mb").unwrap_or(0);
    let invocation = Invocation {
        start_command,
        limits: Limits::new(flags.duration("timeout"), rss_limit_mb),
        checks: flags.checks(rss_limit_mb),
        max_len: flags.max_len(),
        seed: if flags.is_on("seed") { flags.number("seed") as u64 } else { random_seed() },
        dictionary: flags.path("dict").map(dictionary::load).transpose()?.unwrap_or_default(),
        flags,
    };
    if invocation.is_verbose() {
        introduce(&invocation);
    }
    let flags = &invocation.flags;
    if flags.is_on("minimize_crash") || flags.is_on("cleanse_crash") {
        minimize::run(&invocation)
    } else if !flags.paths.is_empty() && flags.paths.iter().all(|path| path.exists() && !path.is_dir()) {
        replay::run(&invocation, arguments, callback)
    } else if flags.is_on("merge") || flags.is_on("set_cover_merge") {
        merge::run(&invocation)
    } else {
        fuzz::run(&invocation)
    }
}

/// Infrastructure starts targets with standard input closed, and an initialiser may close the others. None of
/// our files may take their numbers.
fn fill_standard_streams() -> Result<()> {
    loop {
        let null =
            File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")?;
        if null.as_raw_fd() > libc::STDERR_FILENO {
            return Ok(());
        }
        _ = null.into_raw_fd();
    }
}

fn introduce(invocation: &Invocation) {
    if !invocation.dictionary.is_empty() {
        say!("Dictionary: {} entries", invocation.dictionary.len());
    }
    say!("INFO: Kraken {}, with libFuzzer's interface", env!("CARGO_PKG_VERSION"));
    say!("INFO: Seed: {}", invocation.seed);
    let extra = shim::extra_counters();
    let modules: Vec<_> = ranges(Section::Counters).iter().filter(|&&range| range != extra).collect();
    let describe = |range: &&Range| {
        format!("{} [{:p}, {:p}), ", range.size(), range.start(), range.start().wrapping_add(range.size()))
    };
    let (total, list): (usize, String) =
        (modules.iter().map(|range| range.size()).sum(), modules.iter().map(describe).collect());
    say!("INFO: Loaded {} modules   ({total} inline 8-bit counters): {list}", modules.len());
    if extra.size() > 0 {
        say!("INFO: {} Extra Counters", extra.size());
    }
    if ranges(Section::Marks).is_empty() {
        say!("INFO: the target has no regions, so only edges guide the workers");
    }
}
