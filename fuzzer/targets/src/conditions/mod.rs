//! The conditions under which a target ran: enough to run it in the same way again, or to say why that cannot be done.
//!
//! A campaign records its own. A finding starts with a copy, which `narrowing` then cuts down to the variables and
//! files that the bug needs. [`Conditions::restore`] makes a replayer from either.

pub(crate) mod narrowing;
mod restore;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use kraken_os::confinement::Means;

use crate::checks::Checks;
use crate::credentials::{self, looks_like_credential};
use crate::inputs::corpus::name_of;
use crate::languages::go::Origin;
use crate::options::OptionFuzzing;
use crate::replay::Replayer;
use crate::{Target, facts, sanitizer_options};
pub use restore::{Setup, lost_sanitizers};
use serde::{Deserialize, Serialize};

use crate::target_file;

/// The name of the file that holds them, in a work folder and in a finding's folder.
pub const FILE: &str = "conditions.json";
/// A shell or Kraken sets these anew for each process.
const TRANSIENT_VARIABLES: [&str; 5] = ["_", "SHLVL", "PWD", "OLDPWD", "RUST_BACKTRACE"];
/// These describe the machine, so a value is kept only once a bug is known to need it.
const MACHINE_VARIABLES: [&str; 4] = ["PATH", "HOME", "TMPDIR", "TERM"];

/// One variable of the environment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Variable {
    /// See [`short_hash`].
    hash: String,
    /// The value, if it matters and does not look like a credential.
    value: Option<String>,
}

/// See the [module](self).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// The target's path. It is empty if it is not known.
    pub target: String,
    /// See [`BuildFacts::sanitizers`](crate::facts::BuildFacts::sanitizers).
    pub sanitizers: BTreeSet<String>,
    /// See [`BuildFacts::features`](crate::facts::BuildFacts::features).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub features: Option<facts::Features>,
    /// What the target can be made from again, if it runs a script.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<facts::Script>,
    /// The same, if it is made of a Go function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub go: Option<Origin>,
    /// See [`BuildFacts::is_generated`](crate::facts::BuildFacts::is_generated).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_generated: bool,
    /// The target's arguments.
    pub arguments: Vec<String>,
    /// It is `None` if the arguments were not recorded.
    arguments_hash: Option<String>,
    /// The extension of a program's input file.
    pub suffix: String,
    /// The fixed path from which a program reads its input.
    pub input_file: Option<String>,
    /// How a program's options were fuzzed, if they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<OptionFuzzing>,
    /// The working folder.
    folder: Option<String>,
    /// The entries of the working folder that the bug needs, each with the hash of its content if that must stay the
    /// same. It is `None` if the bug may need the folder itself.
    needed_files: Option<BTreeMap<String, Option<String>>>,
    /// The same for the files that its arguments and the variables that it needs name by absolute paths.
    named_files: BTreeMap<String, Option<String>>,
    /// The time limit.
    pub timeout_seconds: f64,
    /// The memory limit.
    pub rss_limit_mb: u64,
    checks: Option<Checks>,
    variables: BTreeMap<String, Variable>,
    /// The variables that look like credentials, and that the user has named for the target.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    named_credentials: BTreeSet<String>,
    /// The real files and folders that the target could change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    writable: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_unconfined: bool,
    /// How the target was confined. Absent in what was stored before targets were.
    means: Option<Means>,
}

/// Returns 16 bits of a hash. That shows a change, but matches too many guesses to give a secret away.
fn short_hash(bytes: &[u8]) -> String {
    name_of(bytes)[..4].into()
}

fn hash_of_arguments(arguments: &[OsString]) -> String {
    short_hash(arguments.join(OsStr::new("\0")).as_encoded_bytes())
}

/// The variables that `target` is given, before Kraken adds its own options for the sanitizers.
fn environment(target: &Target) -> BTreeMap<String, String> {
    let inherited = credentials::inherited().iter().filter(|_| target.inherits_environment);
    let inherited =
        inherited.filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_string_lossy().into())));
    let mut all: BTreeMap<String, String> = inherited.collect();
    let (options, others): (Vec<_>, Vec<_>) = target
        .variables
        .iter()
        .cloned()
        .partition(|(name, _)| sanitizer_options::VARIABLES.contains(&&**name));
    all.extend(others);
    // The options of a sanitizer add up, and the inherited ones come last.
    for (name, value) in options.into_iter().rev() {
        all.entry(name).and_modify(|later| *later = format!("{value}:{later}")).or_insert(value);
    }
    all.retain(|name, _| !TRANSIENT_VARIABLES.contains(&&**name));
    all
}

impl Variable {
    fn new(name: &str, value: &str, matters: bool) -> Self {
        let is_kept = matters && !looks_like_credential(name, value) && !value.contains('\u{fffd}');
        Self { hash: short_hash(value.as_bytes()), value: is_kept.then(|| value.into()) }
    }
}

impl Conditions {
    /// Records how `replayer` runs its target. A variable's value is kept only if the user has named it for the target, or
    /// if the target has its name as a string.
    pub fn of(Replayer { target, limits, checks, .. }: &Replayer) -> Self {
        let strings = target_file::sections(&target.pinned, ".rodata").unwrap_or_default();
        let matters = |name: &str| {
            sanitizer_options::VARIABLES.contains(&name)
                || name == restore::LIBRARY_PATH
                || target.variables.iter().any(|(named, _)| named == name)
                || !MACHINE_VARIABLES.contains(&name) && target_file::has_text(&strings, &format!("{name}\0"))
        };
        let variable =
            |(name, value): (String, String)| (name.clone(), Variable::new(&name, &value, matters(&name)));
        let text = |text: &OsStr| text.to_string_lossy().into_owned();
        let folder = target.own_folder().map(PathBuf::from).or_else(|| std::env::current_dir().ok());
        Self {
            target: text(&target.file),
            sanitizers: target.facts.sanitizers.clone(),
            features: target.facts.features.clone(),
            script: target.facts.script.clone(),
            go: target.facts.go.clone(),
            is_generated: target.facts.is_generated,
            arguments: target.arguments.iter().map(|argument| text(argument)).collect(),
            arguments_hash: Some(hash_of_arguments(&target.arguments)),
            suffix: target.suffix.clone(),
            input_file: target.input_file.as_deref().map(text),
            folder: folder.map(|folder| text(folder.as_os_str())),
            options: target.options.clone(),
            needed_files: None,
            named_files: BTreeMap::new(),
            timeout_seconds: limits.timeout.as_secs_f64(),
            rss_limit_mb: limits.memory.unwrap_or(0) >> 20,
            checks: Some(*checks),
            variables: environment(target).into_iter().map(variable).collect(),
            named_credentials: credentials::among(&target.variables)
                .into_iter()
                .map(|(name, _)| name)
                .collect(),
            writable: target.permissions.writable.iter().map(|path| text(path)).collect(),
            is_unconfined: target.permissions.is_unconfined(),
            means: Some(target.permissions.means),
        }
    }

    /// Makes `target` the one that they are for, since it has taken the place of the recorded one.
    #[must_use]
    pub fn moved_to(self, target: &Target) -> Self {
        let is_out = self.folder.as_deref().map(Path::new) == Path::new(&self.target).parent();
        let own_folder = target.own_folder().filter(|_| is_out).map(|folder| folder.display().to_string());
        let keeps_checks = lost_sanitizers(&self.sanitizers, &target.facts.sanitizers).is_empty();
        Self {
            target: target.file.display().to_string(),
            folder: own_folder.or(self.folder),
            sanitizers: if keeps_checks { target.facts.sanitizers.clone() } else { self.sanitizers },
            features: target.facts.features.clone(),
            script: target.facts.script.clone(),
            go: target.facts.go.clone(),
            is_generated: target.facts.is_generated,
            ..self
        }
    }

    /// The names of the variables that a bug has been found to need, and of its files.
    pub fn needs(&self) -> Vec<&str> {
        let files = self.needed_files.iter().flat_map(BTreeMap::keys);
        let variables = self.variables.keys().filter(|_| self.needed_files.is_some());
        variables.filter(|name| *name != restore::LIBRARY_PATH).chain(files).map(String::as_str).collect()
    }

    /// The conditions for a target that no campaign has run.
    pub fn none() -> Self {
        Self::basic(String::new(), Vec::new(), String::new(), 0.0, 0)
    }

    /// Conditions of which only a command line and the limits are known, as in a status.
    pub fn basic(
        target: String,
        arguments: Vec<String>,
        suffix: String,
        timeout_seconds: f64,
        rss_limit_mb: u64,
    ) -> Self {
        Self {
            target,
            arguments,
            suffix,
            timeout_seconds,
            rss_limit_mb,
            needed_files: Some([].into()),
            ..Self::default()
        }
    }

    /// Reads the conditions in a work folder or a finding's `folder`, if it has them whole.
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.join(FILE)).ok()?).ok()
    }

    /// The content of the [`FILE`].
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("all keys are strings")
    }

    /// Keeps only what may go to a store, or come from one: no variable's value, and nothing that chooses what is run.
    pub fn redacted(mut self) -> Self {
        self.variables.values_mut().for_each(|variable| variable.value = None);
        self.needed_files.iter_mut().for_each(|files| files.retain(|name, _| !name.contains('/')));
        let is_plain = |suffix: &String| suffix.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
        Self {
            target: String::new(),
            script: None,
            go: None,
            arguments: Vec::new(),
            suffix: Some(self.suffix).filter(is_plain).unwrap_or_default(),
            input_file: None,
            options: None,
            folder: None,
            named_files: BTreeMap::new(),
            named_credentials: BTreeSet::new(),
            writable: Vec::new(),
            ..self
        }
    }

    /// Whether the target read its input from a named file, as only a program does.
    pub fn names_input(&self) -> bool {
        self.input_file.is_some()
            || !self.suffix.is_empty()
            || self.arguments.iter().any(|word| word.contains("@@"))
    }

    /// A short hash of each variable that the target reads or has been given, by its name.
    pub fn own_variables(&self) -> BTreeMap<String, String> {
        let is_own = |(name, variable): &(&String, &Variable)| {
            let is_for_tools =
                sanitizer_options::VARIABLES.contains(&&***name) || *name == restore::LIBRARY_PATH;
            variable.value.is_some() && !is_for_tools || self.named_credentials.contains(*name)
        };
        self.variables
            .iter()
            .filter(is_own)
            .map(|(name, variable)| (name.clone(), variable.hash.clone()))
            .collect()
    }

    /// The name of the target's file.
    pub fn target_name(&self) -> &str {
        self.target.rsplit('/').next().unwrap_or_default()
    }

    /// The name of the build, by its sanitizers.
    pub fn build_name(&self) -> String {
        facts::build_name(&self.sanitizers)
    }

    /// A text that is the same for all runs of one target, with the same sanitizers and arguments, across rebuilds.
    pub fn target_key(&self) -> String {
        format!("{} {:?} {:?}", self.target, self.sanitizers, self.arguments_hash)
    }
}
