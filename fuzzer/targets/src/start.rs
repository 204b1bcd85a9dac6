//! Starts a target. Every command does so through [`Start`], which withholds credentials and confines the process.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kraken_os::confinement::Confinement;
use kraken_os::confinement::refusals::RefusalLog;
use kraken_os::process::ContainedProcess;
use kraken_os::process::command::{keep_open, leave_terminal};
use kraken_os::process::procfs::path_of_descriptor;

use crate::input_file::InputFile;
use crate::{Kind, ReportStyle, Target, build_of, credentials, sanitizer_options};

/// In a program's arguments, it stands for the input's path.
const PLACEHOLDER: &[u8] = b"@@";

/// One start of a target. The caller adds the streams and Kraken's own variables to its command.
#[derive(Debug)]
pub struct Start {
    command: Command,
    confinement: Confinement,
}

impl Start {
    /// Prepares to start `target`. `input` is the file that a program is to read.
    pub fn new(target: &Target, reports: ReportStyle, input: Option<&InputFile>) -> io::Result<Self> {
        let by_script = target.facts.wrapper.as_ref().map(|wrapper| wrapper.invocation(target)).transpose();
        let by_script = by_script.map_err(|error| io::Error::other(error.clone()))?;
        let mut command = command_for_build(target)?;
        command.arg0(target.program());
        if let Some(invocation) = by_script {
            command.args(invocation.arguments_with(&target.arguments));
        } else {
            let (before, after) = target.arguments.split_at(target.place_for_options());
            let own = input.into_iter().flat_map(|input| input.arguments.lines().map(OsStr::new));
            for argument in
                before.iter().map(|word| &**word).chain(own).chain(after.iter().map(|word| &**word))
            {
                command
                    .arg(input.map_or_else(|| argument.into(), |input| substituted(argument, &input.path)));
            }
        }
        leave_terminal(&mut command);
        let scripts_folder = by_script.and_then(|invocation| invocation.folder.as_ref().map(Path::new));
        if let Some(folder) = scripts_folder.or(target.own_folder()) {
            command.current_dir(folder);
        }
        set_environment(
            &mut command,
            target,
            by_script.map_or(&[], |invocation| &invocation.variables),
            reports,
        );
        let temporary_folder =
            command.get_envs().find(|(name, _)| *name == "TMPDIR").and_then(|(_, value)| value);
        let mut confinement = Confinement {
            is_isolated: target.options.is_some()
                || target.permissions.is_isolated
                || target.facts.is_generated,
            program: Some(target.program().into()),
            temporary_folder: temporary_folder.map(PathBuf::from),
            ..target.permissions.confinement()
        };
        input.iter().try_for_each(|input| input.make_visible(&mut confinement))?;
        Ok(Self { command, confinement })
    }

    /// The command, to be added to.
    pub(crate) fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Starts `debugger` in the target's place, with the target's command line as its last arguments.
    pub(crate) fn under(mut self, mut debugger: Command) -> Self {
        let own: Vec<(OsString, OsString)> =
            debugger.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
        debugger.arg(self.command.get_program()).args(self.command.get_args()).env_clear().envs(own);
        debugger.envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        debugger.current_dir(self.command.get_current_dir().unwrap_or(".".as_ref()));
        // A debugger sets its breakpoints through the process's file there.
        self.confinement.writable.push("/proc".into());
        Self { command: debugger, ..self }
    }

    /// Returns a command that starts the target as a child of this process. It can be spawned once.
    pub fn into_command(mut self) -> io::Result<Command> {
        self.confinement.apply(&mut self.command).map(|()| self.command)
    }

    /// Starts the target below a reaper, which removes the folder of its `inputs` if this process is killed.
    pub(crate) fn spawn(self, inputs: Option<&Path>) -> io::Result<ContainedProcess> {
        ContainedProcess::spawn(self.command, inputs, |command| self.confinement.apply(command))
    }

    /// Like [`Self::spawn`], and records the writes that the target is refused in `log`.
    pub(crate) fn spawn_traced(
        self,
        inputs: Option<&Path>,
        log: &RefusalLog,
    ) -> io::Result<ContainedProcess> {
        ContainedProcess::spawn(self.command, inputs, |command| {
            log.trace(command, self.confinement.means)?;
            self.confinement.apply(command)
        })
    }
}

/// A command that runs the build that `target` was opened with, even if its file has been replaced since.
fn command_for_build(target: &Target) -> io::Result<Command> {
    // Its own path gives a process its usual name.
    if fs::metadata(target.program()).is_ok_and(|file| build_of(&file) == target.build) {
        return Ok(Command::new(target.program()));
    }
    // A confined process cannot reach the descriptors of another.
    let file = File::open(&target.pinned)?;
    let mut command = Command::new(path_of_descriptor(file.as_fd()));
    keep_open(&mut command, file);
    Ok(command)
}

fn set_environment(
    command: &mut Command,
    target: &Target,
    of_script: &[(OsString, OsString)],
    reports: ReportStyle,
) {
    let inherited = if target.inherits_environment { credentials::inherited() } else { &[] };
    command.env_clear().envs(inherited.iter().cloned());
    command.env("RUST_BACKTRACE", if matches!(reports, ReportStyle::Raw) { "0" } else { "1" });
    if target.permissions.means.confines() {
        command.envs(target.facts.language.confined_variables.iter().copied());
    }
    command.envs(target.variables.iter().cloned()).envs(of_script.iter().cloned());
    let chosen = |variable: &str| {
        let ours =
            target.variables.iter().filter(|(name, _)| name == variable).map(|(_, value)| value.into());
        let others = of_script.iter().chain(inherited).filter(|(name, _)| name == variable);
        ours.chain(others.map(|(_, value)| value.clone())).collect()
    };
    command.envs(sanitizer_options::options(target.kind == Kind::Program, &target.facts, reports, chosen));
}

/// Finds the place in `argument` that stands for the input's path.
pub(super) fn placeholder_in(argument: &[u8]) -> Option<usize> {
    argument.windows(PLACEHOLDER.len()).position(|window| window == PLACEHOLDER)
}

pub(super) fn substituted(argument: &OsStr, input: &Path) -> OsString {
    let bytes = argument.as_bytes();
    let Some(at) = placeholder_in(bytes) else { return argument.into() };
    let mut joined = OsString::from(OsStr::from_bytes(&bytes[..at]));
    joined.push(input);
    joined.push(substituted(OsStr::from_bytes(&bytes[at + PLACEHOLDER.len()..]), input));
    joined
}
