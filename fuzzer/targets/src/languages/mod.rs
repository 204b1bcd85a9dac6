//! All that is particular to one language. Each has a module with its [`Profile`], and a line in the list below.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::crash_report::{Address, Ending};
use crate::replay::Replayer;
use crate::traceback::{Traceback, Uncaught};

macro_rules! languages {
    ($($module:ident,)*) => {
        $(pub mod $module;)*
        const PROFILES: &[&Profile] = &[$(&$module::PROFILE),*];
    };
}

// A target has the first that recognises it, and otherwise C.
languages! {
    c,
    python,
    go_test,
    go,
    rust,
}

/// Whose code a native frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The target's.
    Target,
    /// That of the language's runtime or standard library.
    Runtime,
    /// The rules for C decide.
    AsInC,
}

/// What is needed to show a failure without Kraken. Each text is ready for a shell.
#[derive(Debug, Clone, Default)]
pub struct PlainRun {
    /// The target's name.
    pub name: String,
    /// The sanitizers of its build, as in `-fsanitize`.
    pub sanitizers: Vec<String>,
    /// The flags of a C compiler that the failure needs, such as `-O0`.
    pub flags: String,
    /// Its source files, or its one script.
    pub sources: Vec<String>,
    /// The OSS-Fuzz script that has built it, and that script's `$SRC`.
    pub build_script: Option<[String; 2]>,
    /// The arguments that choose its cargo features.
    pub features: Vec<String>,
    /// The Go function that it was made from.
    pub go: Option<go::Origin>,
    /// Whether it is a program with its own `main`.
    pub is_program: bool,
    /// The words after it on the command line. For a harness they are libFuzzer's flags and the inputs.
    pub arguments: String,
}

/// How the targets of one language are recognised and started, and how their stacks and lines are read.
#[derive(Debug)]
pub struct Profile {
    /// Its name for the user.
    pub name: &'static str,
    /// The extension of its source files, unless it is C.
    pub extension: Option<&'static str>,
    /// The commands that build a target without Kraken and run it on the file `input`.
    pub plain_commands: fn(&PlainRun) -> String,
    /// Whether the program at this path has a harness in it.
    pub recognises: fn(&Path) -> bool,
    /// The section that names the symbols of a sanitizer's runtime.
    pub symbol_section: &'static str,
    /// The section that names the script which a program runs, if programs are made of scripts.
    pub script_section: Option<&'static str>,
    /// What to do about a target that has no counters.
    pub how_to_instrument: &'static str,
    /// Whether Kraken's plugin can compile it, and so tell the lines and the regions of its edges.
    pub has_plugin: bool,
    /// Whether its line tables have the MD5 of each source file. Otherwise only the dates tell whether that is the one that was built.
    pub has_source_checksums: bool,
    /// How long a target may take to get to its first input, if it needs longer than others.
    pub start_time: Option<Duration>,
    /// The variables that a confined target gets.
    pub confined_variables: &'static [(&'static str, &'static str)],
    /// The variable that names a file to which a harness writes the value of its input, and does not run it.
    pub value_variable: Option<&'static str>,
    /// Adds the seeds that a harness has by itself to the user's, and turns those in the language's own format into inputs.
    pub complete_seeds: fn(&Replayer, &mut Vec<Vec<u8>>) -> Result<()>,
    /// Finds the source file below the current folder that the compiler has recorded under another path.
    pub find_source: fn(&str) -> Option<PathBuf>,
    /// What stands in one of the first lines that the runtime prints for a panic or an uncaught exception.
    pub report_mark: Option<&'static str>,
    /// Reads the panic or the exception that has ended a process, from how that ended and what it printed.
    pub uncaught: fn(Ending, &str) -> Option<Uncaught<'_>>,
    /// Finds the file, line and column of a panic that has a native stack, in what a process printed as it aborted.
    pub panic_place: fn(&str) -> Option<&str>,
    /// Whether a line is the one with which the runtime aborts, when the system has refused it memory.
    pub is_failed_allocation: fn(&str) -> bool,
    /// Reads the first stack that Kraken has had the runtime print, at a hang or after a sanitizer's report.
    pub requested_stack: fn(&str) -> Option<Traceback<'_>>,
    /// Whether a line is part of a stack that the runtime prints with each sample of a hang.
    pub is_sampled_line: fn(&str) -> bool,
    /// Says whose a native frame is, by its function, its file and whether it is instrumented.
    pub owner: fn(&str, &str, bool) -> Owner,
    /// Whether a native frame is left out of reports, since a traceback says what it stands for.
    pub is_hidden: fn(&Address) -> bool,
    /// Undoes the escapes in a name or a path of a traceback.
    pub unescape: fn(&str) -> String,
    /// Identifies a line of a source file even after it has moved, where there is no machine code to go by.
    pub site_in_source: fn(&Path, u32) -> Option<String>,
}

/// The language of a harness. The default is C.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Language(usize);

impl Language {
    /// Every language.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..PROFILES.len()).map(Self)
    }

    /// That of a target with these source `files`.
    pub fn of_sources<'a>(files: impl Iterator<Item = &'a str> + Clone) -> Self {
        let has = |extension: &str| files.clone().any(|file| file.ends_with(extension));
        Self::all().find(|language| language.extension.is_some_and(has)).unwrap_or_default()
    }

    /// That of the program at `path`.
    pub(crate) fn of(path: &Path) -> Self {
        Self::all().find(|language| (language.recognises)(path)).unwrap_or_default()
    }
}

impl Deref for Language {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        PROFILES[self.0]
    }
}
