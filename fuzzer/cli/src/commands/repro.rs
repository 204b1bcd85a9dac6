//! `kraken repro` runs one input again, by itself or under a debugger, or a whole folder of inputs.

use std::collections::HashSet;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kraken_os::signals::SignalFlags;
use kraken_os::text::{command_line, printable, shell_word};
use kraken_targets::ReportStyle;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::stored;
use kraken_targets::replay::{Replay, Replayer};
use kraken_targets::usage_error::UsageError;
use kraken_triage::dedup::Symbols;
use kraken_triage::reproducer::slices;
use kraken_triage::typed_value;
use kraken_workdir::{Frame, Workspace};
use libafl_kraken::arguments::split;
use log::warn;
use walkdir::WalkDir;

use crate::args::input::{InputArgs, NamedInput};
use crate::outcome::Outcome;

/// How often a finding is run for its report, once it is known to fail by chance.
const MAX_TRIES: usize = 1000;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken repro work/findings/sigfpe-0339a438
  kraken repro sigfpe -o work --gdb
  kraken repro tests/regressions --target ./target
  kraken repro input.bin --target ./program -- @@")]
/// The options of `kraken repro`.
pub(crate) struct Options {
    #[command(flatten)]
    input: InputArgs,
    /// Run it under gdb, which stops in the target's own frame
    #[arg(long)]
    gdb: bool,
    /// Run it under lldb
    #[arg(long, conflicts_with = "gdb")]
    lldb: bool,
}

/// The command that starts the debugger `name`. It also tries names such as `lldb-19`, which distributions use.
fn debugger(name: &str, arguments: &[&str]) -> Result<Command> {
    let versions = (14..40).rev().map(|version| format!("{name}-{version}"));
    let path = [name.to_owned()].into_iter().chain(versions).find_map(|name| which::which(name).ok());
    let mut command =
        Command::new(path.ok_or_else(|| UsageError(anyhow!("{name} is not on the PATH: install it")))?);
    command.args(arguments);
    Ok(command)
}

/// A command for gdb that selects the innermost frame in the source file that the variable [`FILE_VARIABLE`] names.
const SELECT_OWN_FRAME: &str = "python exec('''import os
frame = gdb.newest_frame() if gdb.selected_inferior().pid else None
name = lambda frame: os.path.basename(getattr(frame.find_sal().symtab, 'filename', ''))
while frame and name(frame) != os.environ['KRAKEN_OWN_FILE']: frame = frame.older()
if frame: frame.select(); gdb.execute('frame')''')";
const FILE_VARIABLE: &str = "KRAKEN_OWN_FILE";

/// The command that starts gdb, so that it stops in the first of the target's own `frames` and not in `abort` or a sanitizer.
fn gdb(frames: &[Frame]) -> Result<Command> {
    let file = frames.first().map(Frame::file_name).filter(|name| !name.is_empty());
    let mut command = debugger("gdb", &["-q", "-ex", "run"])?;
    if let Some(file) = file {
        command.args(["-ex", &SELECT_OWN_FRAME.replace('\n', "\\n")]).env(FILE_VARIABLE, file);
    }
    command.arg("--args");
    Ok(command)
}

/// Runs each file in `folder` in a fresh process, and prints the report of each that fails.
fn run_folder(options: &Options, folder: &Path) -> Result<Outcome> {
    let list = || {
        ensure!(
            !options.gdb && !options.lldb,
            "a debugger takes one input: name a file in {}",
            folder.display()
        );
        ensure!(
            Workspace::open(folder).is_err(),
            "{} is a work folder: use `kraken findings --recheck`",
            folder.display()
        );
        let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        let visible = entries.filter_entry(|entry| {
            entry.depth() == 0
                || !entry.file_name().as_encoded_bytes().starts_with(b".")
                    && !stored::holds_arguments(entry.path())
        });
        let entries = visible.collect::<Result<Vec<_>, _>>()?.into_iter();
        let files: Vec<PathBuf> =
            entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect();
        let replayers = options.input.replayers()?;
        let has_target = |file: &&PathBuf| {
            replayers.iter().any(|(name, _)| file.starts_with(folder.join(name.as_deref().unwrap_or(""))))
        };
        if let Some(file) = files.iter().find(|file| !has_target(file)) {
            bail!("no target would run {}: put it in a folder that has the name of one", file.display());
        }
        Ok((files, replayers))
    };
    let (files, replayers) = list().map_err(UsageError)?;
    let mut failed = HashSet::new();
    for (name, replayer) in &replayers {
        // A target that cannot start is an error, and no failure of each input.
        TargetInfo::take(&replayer.target).map_err(UsageError)?;
        let mut symbols = Symbols::of(&replayer.target);
        // Without a namespace, an input may pass only since the target cannot make its temporary file.
        let mut may_pass_by_refusal = !replayer.target.permissions.means.has_namespace;
        for path in files.iter().filter(|file| file.starts_with(folder.join(name.as_deref().unwrap_or("")))) {
            let input = stored::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let replay = replayer.run_after(&[], &input, &|| false)?.context("the replay was cancelled")?;
            if let Some(kind) = replay.kind() {
                _ = stdout().write_all(printable(&symbols.symbolise(&replay.output)).as_bytes());
                eprintln!(
                    "{}",
                    printable(&format!(
                        "{} fails on {}: {kind}",
                        shell_word(path),
                        shell_word(replayer.target.path())
                    ))
                );
                replayer.refusal(&[], &input, &|| false).iter().for_each(|refusal| warn!("{refusal}"));
                failed.insert(path);
            } else if may_pass_by_refusal && let Some(refusal) = replayer.refusal(&[], &input, &|| false) {
                warn!("{} passes, but {refusal}", shell_word(path));
                may_pass_by_refusal = false;
            }
        }
    }
    if files.is_empty() {
        warn!("{} has no inputs, so nothing was checked", folder.display());
    }
    eprintln!("{} of {} inputs fail", failed.len(), files.len());
    Ok(if failed.is_empty() { Outcome::Clean } else { Outcome::Finding })
}

/// Runs the input, and prints what the target printed with its stacks symbolised.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    if let Some(folder) = options.input.folder_of_inputs() {
        return run_folder(options, folder);
    }
    let named = options.input.resolve().map_err(UsageError)?;
    let NamedInput { setup, input, earlier, finding, .. } = &named;
    if !earlier.is_empty() {
        eprintln!("running {} earlier inputs first", earlier.len());
    }
    let is_debugged = options.gdb || options.lldb;
    let run = |replayer: &Replayer, input: &[u8]| {
        replayer.run_after(&slices(earlier), input, &|| false)?.context("the replay was cancelled")
    };
    // Most findings fail at once on their own input, and need no search.
    let first = (!is_debugged).then(|| run(&setup.replayer, input)).transpose()?;
    let is_shown = |replay: &Replay| {
        finding.as_ref().is_none_or(|finding| replay.kind().as_ref() == Some(&finding.details.kind))
    };
    let failure = if first.as_ref().is_some_and(is_shown) {
        None
    } else {
        named.find_failure().or_else(|error| if is_debugged { Ok(None) } else { Err(error) })?
    };
    let (replayer, failing) = failure
        .as_ref()
        .map_or((&setup.replayer, input), |(reproducer, input, _)| (&reproducer.replayer, input));
    if !replayer.target.inherits_environment {
        eprintln!("it passes in the present environment, so it is run with only the variables that it needs");
    }
    if failing != input {
        eprintln!(
            "another input of the finding is run, which has {} bytes and shows it",
            split(failing).0.len()
        );
    }
    let input = failing;
    if let words @ [_, ..] = &Vec::from_iter(replayer.target.parts_of(input).1.lines())[..] {
        eprintln!("the input adds the arguments {}", command_line(words));
    }
    let Some(mut replay) = first else {
        let frames = failure
            .as_ref()
            .map(|(.., signature)| &signature.frames)
            .or(finding.as_ref().map(|one| &one.details.frames));
        let debugger = if options.gdb {
            gdb(frames.map_or(&[], Vec::as_slice))
        } else {
            debugger("lldb", &["-o", "run", "--"])
        }?;
        // Ctrl-C is meant for the debugger. It must not end this process, which holds the input's file open.
        let _signals = SignalFlags::to_stop()?;
        Replayer { reports: ReportStyle::Debugged, ..replayer.clone() }.debug(
            debugger,
            &slices(earlier),
            input,
        )?;
        return Ok(Outcome::Clean);
    };
    for _ in (0..MAX_TRIES).filter(|_| failure.is_some()) {
        replay = run(replayer, input)?;
        if replay.cause.is_some() {
            break;
        }
    }
    _ = stdout()
        .write_all(printable(&Symbols::of(&setup.replayer.target).symbolise(&replay.output)).as_bytes());
    if let Some(value) = typed_value::of(&setup.replayer, input) {
        _ = writeln!(stdout(), "the input is:\n{}", printable(&value));
    }
    Ok(match replay.kind() {
        Some(kind) => {
            eprintln!("the target failed: {kind}");
            setup
                .replayer
                .refusal(&slices(earlier), input, &|| false)
                .iter()
                .for_each(|refusal| warn!("{refusal}"));
            Outcome::Finding
        }
        None => {
            eprintln!("the target did not fail");
            named.warn_of_doubts();
            Outcome::Clean
        }
    })
}
