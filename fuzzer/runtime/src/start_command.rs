//! How the process was started, before its `main` or its initialiser changed any of that. Workers start the
//! same way, and so make the same changes.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use kraken_targets::wrapper_script::{self, Invocation};

static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Notes the working folder, and tells `kraken` how the process was started if it asks.
extern "C" fn before_main() {
    let folder = FOLDER.get_or_init(|| std::env::current_dir().ok());
    if std::env::var_os(wrapper_script::VARIABLE).is_some()
        && let Ok(StartCommand { file, words, variables, .. }) = StartCommand::of_this_process()
    {
        let invocation =
            Invocation { file: file.into(), words, variables, folder: folder.clone().map(OsString::from) };
        _ = io::stderr().write_all(invocation.to_text().as_bytes());
        crate::harness::streams::exit_now(0)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

#[derive(Debug, Clone)]
pub(crate) struct StartCommand {
    pub file: PathBuf,
    /// The program's name, and its arguments.
    pub words: Vec<OsString>,
    /// The value of Atheris's flag for the number of executions. It is not among the words, since Atheris would end each
    /// worker after that many.
    pub atheris_runs: Option<i64>,
    variables: Vec<(OsString, OsString)>,
}

/// The strings in one of the kernel's lists about this process.
fn strings_in(list: &str) -> io::Result<Vec<OsString>> {
    let bytes = std::fs::read(format!("/proc/self/{list}"))?;
    let strings = bytes.strip_suffix(b"\0").unwrap_or(&bytes).split(|&byte| byte == 0);
    Ok(strings.map(|string| OsStr::from_bytes(string).into()).collect())
}

impl StartCommand {
    pub(crate) fn of_this_process() -> io::Result<Self> {
        let mut words = strings_in("cmdline")?;
        let runs = |word: &OsString| word.to_str()?.strip_prefix("-atheris_runs=")?.parse().ok();
        let atheris_runs = words.iter().rev().find_map(runs);
        words.retain(|word| runs(word).is_none());
        let variable = |text: &OsString| {
            let (name, value) =
                text.as_bytes().split_at(text.as_bytes().iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        let variables = strings_in("environ")?.iter().filter_map(variable).collect();
        Ok(Self { file: std::env::current_exe()?, words, atheris_runs, variables })
    }

    pub(crate) fn command(&self) -> Command {
        // This very program, even if its file has been replaced since.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(&self.words[0]).args(&self.words[1..]).env_clear().envs(self.variables.iter().cloned());
        if let Some(Some(folder)) = FOLDER.get() {
            command.current_dir(folder);
        }
        command
    }
}
