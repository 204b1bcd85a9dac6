//! A target that is a shell script around a harness, as OSS-Fuzz allows. Several such scripts may share one harness.
//!
//! Kraken must be the parent of the harness, and a script need not end in `exec`. So the script is run only once, to learn how it starts
//! the harness, and the harness is then always started in that way.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use kraken_os::files::read_within;
use kraken_os::process::CapturedOutput;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::facts::BuildFacts;
use crate::secrets::Secrets;
use crate::{Kind, ReportStyle, Start, Target, build_of, info, sanitizer_options, target_file};

/// When this is set, a harness prints its [`Invocation`] and exits before `main`.
pub const VARIABLE: &str = "KRAKEN_INVOCATION";
/// This marks that answer, since the script may print too.
const PREFIX: &str = "\nkraken invocation: ";
/// The script gets this argument, to show where it puts the user's.
const PLACE_FOR_ARGUMENTS: &str = "-kraken_arguments=1";
/// A shell or the confinement sets these.
const IGNORED_VARIABLES: [&str; 5] = ["_", "SHLVL", "PWD", "OLDPWD", "TMPDIR"];
/// The harness is looked for down to this depth below the script's folder, and among so many files.
const MAX_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 200_000;

/// How a process was started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invocation {
    /// The program's file.
    pub file: OsString,
    /// Its name, and its arguments.
    pub words: Vec<OsString>,
    /// Its environment. For a script's harness, only what the script has changed is kept.
    pub variables: Vec<(OsString, OsString)>,
    /// Its working folder. For a script's harness, it is kept only if that is within the script's own.
    pub folder: Option<OsString>,
}

impl Invocation {
    /// The text that a harness prints.
    pub fn to_text(&self) -> String {
        format!("{PREFIX}{}\n", serde_json::json!(self))
    }

    /// The arguments of the harness, with the user's `own` where the script passes those on.
    pub(crate) fn arguments_with(&self, own: &[OsString]) -> Vec<OsString> {
        let expand =
            |word: &OsString| if word == PLACE_FOR_ARGUMENTS { own.to_vec() } else { vec![word.clone()] };
        self.words.iter().skip(1).flat_map(expand).collect()
    }
}

/// What is known of such a script.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Serialised", into = "Serialised")]
pub struct WrapperScript {
    /// The absolute path of its harness.
    pub program: PathBuf,
    /// All clones share this.
    invocation: Arc<OnceLock<Result<Invocation, String>>>,
}

/// The program of a [`WrapperScript`], and its invocation if that has been learnt.
#[derive(Serialize, Deserialize)]
struct Serialised(OsString, Option<Result<Invocation, String>>);

impl From<WrapperScript> for Serialised {
    fn from(script: WrapperScript) -> Self {
        Self(script.program.into(), script.invocation.get().cloned())
    }
}

impl From<Serialised> for WrapperScript {
    fn from(Serialised(program, invocation): Serialised) -> Self {
        Self {
            program: program.into(),
            invocation: Arc::new(invocation.map(OnceLock::from).unwrap_or_default()),
        }
    }
}

/// The text of the file at `path`, if that begins as a script does.
fn text_of(path: &Path) -> Option<String> {
    let bytes = path.is_file().then(|| read_within(1, path))?.ok()?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    text.starts_with("#!").then(|| text.into())
}

/// Whether the file at `path` is executable, and is not named as a script for people is.
pub(crate) fn is_named_as_program(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        && ![".sh", ".bash", ".py"].iter().any(|ending| name.ends_with(ending))
}

/// Whether OSS-Fuzz would take the file at `path` for a target, and it is a script.
pub(crate) fn is_meant_as_target(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    is_named_as_program(path)
        && text_of(path)
            .is_some_and(|text| name.ends_with("_fuzzer") || text.contains("LLVMFuzzerTestOneInput"))
}

/// The words in the `text` of a script that may be the name or the path of a file.
fn names_in(text: &str) -> BTreeSet<&str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words =
        code.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'`$(){};=&|<>".contains(c)));
    words.flat_map(|word| [word, word.rsplit('/').next().unwrap_or(word)]).collect()
}

impl WrapperScript {
    /// Reads the file at `path`, if it is a script that names a harness.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let text = text_of(path)?;
        let names = names_in(&text);
        let folder = std::path::absolute(path).ok()?.with_file_name("");
        let entries = WalkDir::new(folder).max_depth(MAX_DEPTH).sort_by_file_name().into_iter().flatten();
        let is_named = |entry: &DirEntry| entry.file_name().to_str().is_some_and(|name| names.contains(name));
        let nearby = entries.take(MAX_ENTRIES).filter(is_named).map(DirEntry::into_path);
        let absolute = names.iter().filter(|name| name.starts_with('/')).map(PathBuf::from);
        let mut files = nearby.chain(absolute).filter(|file| file.is_file());
        let program = files.find(|file| target_file::compiled_kind(file) == Some(Kind::Harness))?;
        Some(Self { program, invocation: Arc::default() })
    }

    /// How the script of `target` starts its harness.
    pub(crate) fn invocation(&self, target: &Target) -> Result<&Invocation, &String> {
        self.invocation.get_or_init(|| self.learn(target).map_err(|error| format!("{error:#}"))).as_ref()
    }

    fn learn(&self, target: &Target) -> Result<Invocation> {
        let (name, program) = (target.path().display(), self.program.display());
        // OSS-Fuzz's scripts hide their harness by taking this right away, and could not give it back under confinement.
        let mut permissions = self.program.metadata()?.permissions();
        if permissions.mode() & 0o100 == 0 {
            permissions.set_mode(permissions.mode() | 0o100);
            std::fs::set_permissions(&self.program, permissions)
                .with_context(|| format!("cannot make {program} executable"))?;
        }
        let script = Target {
            arguments: vec![PLACE_FOR_ARGUMENTS.into()],
            build: build_of(&target.path().metadata()?),
            facts: BuildFacts { wrapper: None, ..target.facts.clone() },
            ..target.clone()
        };
        let mut start = Start::new(&script, ReportStyle::Raw, None)?;
        // What the script adds to these is then all that they hold.
        start.command().envs(sanitizer_options::VARIABLES.map(|name| (name, ""))).env(VARIABLE, "1");
        let given = start.command().get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
        let given = BTreeMap::<OsString, OsString>::from_iter(given);
        let output = CapturedOutput::with_tail_len(1 << 20)?;
        let answer = info::ask::<Invocation>(&script, start, &output, PREFIX).with_context(|| {
            let printed = Secrets::of(target).mask(&String::from_utf8_lossy(&output.tail()));
            let hint = match text_of(target.path()).is_some_and(|text| text.contains("\r\n")) {
                true => ", since it has CRLF line endings",
                false => "",
            };
            format!("{name} has not started {program}{hint}. It printed {:?}", printed.trim_end())
        });
        let mut invocation = answer?;
        // A confined process may see the file under another path.
        let started = Path::new(&invocation.file);
        ensure!(
            started.file_name() == self.program.canonicalize()?.file_name(),
            "{name} names {program}, but starts {}: a script may name only one harness",
            started.display()
        );
        invocation.variables.retain(|(name, value)| {
            given.get(name) != Some(value) && !IGNORED_VARIABLES.map(OsStr::new).contains(&&**name)
        });
        let own_folder = target.path().with_file_name("").canonicalize()?;
        invocation.folder.take_if(|folder| !Path::new(folder).starts_with(&own_folder));
        Ok(invocation)
    }
}

#[test]
fn a_file_is_named_by_a_whole_word_outside_the_comments() {
    let names =
        names_in("#!/bin/sh\n# comment\nA=x exec \"$(dirname \"$0\")/bin/all\" $d/a@b.c --fuzz=T '/opt/h'");
    for (name, expected) in
        [("all", true), ("a@b.c", true), ("/opt/h", true), ("comment", false), ("al", false), ("sh", false)]
    {
        assert_eq!(names.contains(name), expected, "{name}");
    }
}
