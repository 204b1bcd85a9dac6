//! Reads `kraken.toml`, which says how a project is built and how each of its targets is run.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kraken_os::files::read_within;
use libafl_kraken::limits::MAX_INPUT_LEN;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::credentials::look_up;
use crate::forkserver::fallback::Executor;
use crate::spec::{RunSpec, parse_suffix};

/// The file's usual name.
pub const FILE: &str = "kraken.toml";
/// The largest file, in MiB.
const MAX_FILE_MB: u64 = 1;
const MAX_WEIGHT: f64 = 1000.0;

/// A sanitizer that `kraken build` can build with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sanitizer {
    /// AddressSanitizer.
    Address,
    /// UndefinedBehaviorSanitizer.
    Undefined,
    /// MemorySanitizer.
    Memory,
    /// ThreadSanitizer.
    Thread,
    /// No sanitizer.
    None,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a path in quotes, or a list of them")]
enum Paths {
    One(PathBuf),
    Several(Vec<PathBuf>),
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "invalid type: expected a table of values in quotes, or a list of names")]
enum Variables {
    Values(BTreeMap<String, String>),
    /// Each is `NAME` or `NAME=VALUE`, as for `--env`.
    Names(Vec<String>),
}

/// Gives each of `variables` its value. A name alone stands for the value in the environment.
fn with_values(variables: Option<Variables>) -> Vec<(String, String)> {
    let with_value = |text: String| {
        let found =
            text.split_once('=').map(|(name, value)| (name.into(), value.into())).or_else(|| look_up(&text));
        if found.is_none() {
            log::warn!("`env` names {text}, which is not set");
        }
        found
    };
    match variables {
        None => Vec::new(),
        Some(Variables::Values(values)) => values.into_iter().collect(),
        Some(Variables::Names(names)) => names.into_iter().filter_map(with_value).collect(),
    }
}

/// The name of a table in `targets`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_file_name =
            !["", ".", ".."].contains(&&*name) && !name.contains(['/', '\0']) && name.len() < 200;
        is_file_name
            .then_some(Self(name))
            .ok_or("a target's name must be fit for a file: give its place with `path`")
    }
}

/// Reads a value, and turns it into another by `convert`. An error of that gets the value's line.
fn checked<'de, D: Deserializer<'de>, T: Deserialize<'de>, U, E: Display>(
    deserializer: D,
    convert: impl FnOnce(T) -> Result<U, E>,
) -> Result<Option<U>, D::Error> {
    convert(T::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    checked(deserializer, |text: String| {
        let time = humantime::parse_duration(&text).ok().filter(|time| !time.is_zero());
        time.ok_or("expected a number above 0 and a unit, such as \"500ms\" or \"10s\"")
    })
}

fn suffix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    checked(deserializer, |text: String| parse_suffix(&text))
}

fn max_len<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    checked(deserializer, |len: usize| {
        (1..=MAX_INPUT_LEN)
            .contains(&len)
            .then_some(len)
            .ok_or(format!("it must be from 1 to {MAX_INPUT_LEN}"))
    })
}

fn option_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let is_name = |name: &String| {
        name.starts_with('-') && !name.trim_start_matches('-').is_empty() && !name.contains([' ', '='])
    };
    checked(deserializer, |names: Vec<String>| {
        names
            .iter()
            .all(is_name)
            .then_some(names)
            .ok_or("give each option with its dashes and without a value, such as \"--exec\"")
    })
}

fn weight<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    checked(deserializer, |weight: f64| {
        let is_valid = weight == 0.0 || (1.0 / MAX_WEIGHT..=MAX_WEIGHT).contains(&weight);
        is_valid
            .then_some(weight)
            .ok_or(format!("it must be 0, or from {} to {MAX_WEIGHT}", 1.0 / MAX_WEIGHT))
    })
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a target's settings")]
struct TargetTable {
    path: Option<Paths>,
    args: Vec<String>,
    seeds: Option<Paths>,
    dict: Option<Paths>,
    env: Option<Variables>,
    allow_write: Option<Paths>,
    #[serde(deserialize_with = "timeout")]
    timeout: Option<Duration>,
    rss_limit: Option<u32>,
    #[serde(deserialize_with = "max_len")]
    max_len: Option<usize>,
    #[serde(deserialize_with = "suffix")]
    suffix: Option<String>,
    input_file: Option<PathBuf>,
    executor: Option<Executor>,
    fuzz_options: bool,
    #[serde(deserialize_with = "option_names")]
    forbid_options: Option<Vec<String>>,
    #[serde(deserialize_with = "weight")]
    weight: Option<f64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    script: Option<PathBuf>,
    sanitizers: Vec<Sanitizer>,
    src: Option<PathBuf>,
    out: Option<PathBuf>,
    env: Option<Variables>,
    allow_write: Option<Paths>,
    targets: BTreeMap<Name, TargetTable>,
}

/// One target that the file names.
#[derive(Debug, Clone, Default)]
pub struct ConfiguredTarget {
    /// Its builds. If there are none, it is looked for among the files that the script has built.
    pub paths: Vec<PathBuf>,
    /// How it is run.
    pub spec: RunSpec,
    /// How much its time and its finds count.
    pub weight: f64,
}

/// The content of the file. Its paths have been joined to the file's folder.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// The file itself, unless there is none.
    pub file: Option<PathBuf>,
    /// The build script.
    pub script: Option<PathBuf>,
    /// The sanitizers to build with.
    pub sanitizers: Vec<Sanitizer>,
    /// The script's `$SRC`.
    pub src: Option<PathBuf>,
    /// The folder of the built targets.
    pub out: Option<PathBuf>,
    /// The settings of every target. Those of a named one include them.
    pub common: RunSpec,
    /// The targets that it names.
    pub targets: BTreeMap<String, ConfiguredTarget>,
}

impl Config {
    /// Reads the file `named`, or else [`FILE`] in the current folder if there is one.
    pub fn find(named: Option<&Path>) -> Result<Self> {
        let Some(path) = named.or(Some(Path::new(FILE)).filter(|path| path.symlink_metadata().is_ok()))
        else {
            let mut names =
                std::fs::read_dir(".").into_iter().flatten().flatten().map(|entry| entry.file_name());
            if let Some(name) = names.find(|name| name.eq_ignore_ascii_case(FILE)) {
                log::warn!("{} is not read: name it {FILE}, or give it with --config", name.display());
            }
            return Ok(Self::default());
        };
        let bytes =
            read_within(MAX_FILE_MB, path).with_context(|| format!("cannot read {}", path.display()))?;
        let config = Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, path)?;
        log::info!("using {}", path.display());
        Ok(config)
    }

    /// Reads the `text` of the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let File { script, sanitizers, src, out, env, allow_write, targets } =
            toml::from_str(text).map_err(|error| {
                let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start).min(text.len())];
                let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
                let source: String =
                    text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(80).collect();
                anyhow!("{}, line {line}: {}\n  {source}", path.display(), error.message().trim())
            })?;
        let beside = |relative: PathBuf| path.with_file_name("").join(relative);
        let all_beside = |paths: Option<Paths>| match paths {
            None => Vec::new(),
            Some(Paths::One(path)) => vec![beside(path).into_os_string()],
            Some(Paths::Several(paths)) => paths.into_iter().map(|path| beside(path).into()).collect(),
        };
        let common =
            RunSpec { variables: with_values(env), writable: all_beside(allow_write), ..RunSpec::default() };
        let target = |(Name(name), table): (Name, TargetTable)| {
            let spec = RunSpec {
                arguments: table.args.into_iter().map(Into::into).collect(),
                seeds: all_beside(table.seeds),
                dictionaries: all_beside(table.dict),
                variables: with_values(table.env),
                writable: all_beside(table.allow_write),
                is_unconfined: false,
                timeout: table.timeout,
                rss_limit_mb: table.rss_limit,
                max_len: table.max_len,
                suffix: table.suffix,
                executor: table.executor,
                fuzzes_options: table.fuzz_options,
                forbidden_options: table.forbid_options.unwrap_or_default(),
                input_file: table.input_file.map(|path| beside(path).into()),
            };
            let paths = all_beside(table.path).into_iter().map(PathBuf::from).collect();
            (name, ConfiguredTarget { paths, spec: spec.or(&common), weight: table.weight.unwrap_or(1.0) })
        };
        Ok(Self {
            file: Some(path.into()),
            script: script.map(beside),
            sanitizers,
            src: src.map(beside),
            out: out.map(beside),
            targets: targets.into_iter().map(target).collect(),
            common,
        })
    }

    /// What it says about the build at `path`. A target is known by its `path`, or else by its file's name.
    pub fn spec_for(&self, path: &Path) -> &RunSpec {
        let real = path.canonicalize().ok();
        let has_path = |target: &&ConfiguredTarget| {
            target.paths.iter().any(|own| own.canonicalize().ok().is_some_and(|own| Some(own) == real))
        };
        let by_name = || self.targets.get(path.file_name()?.to_str()?);
        self.targets.values().find(has_path).or_else(by_name).map_or(&self.common, |target| &target.spec)
    }

    /// The folder of the built targets.
    pub fn out(&self) -> PathBuf {
        let beside_file = || self.file.as_deref().unwrap_or(FILE.as_ref()).with_file_name("out");
        self.out.clone().unwrap_or_else(beside_file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_from_the_files_folder() {
        let text = "script = 'b.sh'\r\n[targets.tool]\r\npath = ['a', '/b']\r\nseeds = 's'\r\nweight = 2\r\ntimeout = '3s'";
        let config = Config::parse(text, "sub/kraken.toml".as_ref()).unwrap();
        let ConfiguredTarget { paths, spec, weight } = &config.targets["tool"];
        assert_eq!(
            [config.out(), config.script.clone().unwrap()],
            ["sub/out", "sub/b.sh"].map(PathBuf::from)
        );
        assert_eq!(
            (&paths[..], &spec.seeds[..]),
            (&["sub/a", "/b"].map(PathBuf::from)[..], &["sub/s".into()][..])
        );
        assert_eq!((*weight, spec.timeout), (2.0, Some(Duration::from_secs(3))));
    }

    #[test]
    fn a_target_has_the_common_variables_and_paths_before_its_own() {
        let text = "env = ['PATH', 'A=b=c']\nallow_write = 'all'\n[targets.t]\nenv = { A = 'd' }\nallow_write = ['own']";
        let config = Config::parse(text, "sub/kraken.toml".as_ref()).unwrap();
        let RunSpec { variables, writable, .. } = config.spec_for("elsewhere/t".as_ref());
        let expected = [("PATH", &*std::env::var("PATH").unwrap()), ("A", "b=c"), ("A", "d")]
            .map(|(name, value)| (name.into(), value.into()));
        assert_eq!((&variables[..], &config.common.variables[..]), (&expected[..], &expected[..2]));
        assert_eq!(*writable, ["sub/all", "sub/own"]);
    }

    #[test]
    fn every_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("\nscirpt = 'b.sh'", "line 2: unknown field `scirpt`"),
            ("sanitizers = [\n'address',\n'asan']", "line 3: unknown variant `asan`"),
            ("[targets.a]\n\nWeight = 1", "line 3: unknown field `Weight`"),
            ("[targets.a]\nweight = 'high'", "line 2: invalid type"),
            ("[targets.a]\nweight = -1", "line 2: it must be 0, or from"),
            ("[targets.a]\nweight = nan", "line 2: it must be 0, or from"),
            ("[targets.a]\ntimeout = '5'", "line 2: expected a number above 0 and a unit"),
            ("[targets.a]\nmax_len = 0", "line 2: it must be from 1"),
            ("[targets.a]\nforbid_options = ['exec']", "line 2: give each option with its dashes"),
            ("[targets.a]\nseeds = 3", "line 2: expected a path"),
            ("[targets.a]\nargs = '@@'", "line 2: invalid type"),
            ("[targets.a]\nenv = { A = 1 }", "line 2: invalid type"),
            ("\n[targets.'../a']", "line 2: a target's name"),
            ("[targets.a]\n[targets.a]", "line 2: duplicate key"),
        ] {
            let error = Config::parse(text, FILE.as_ref()).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }
}
