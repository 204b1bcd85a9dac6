//! What a target's file says about how it was built.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::forkserver::measurement::CounterMap;
use crate::languages::Language;
use crate::languages::go::Origin;
use crate::wrapper_script::WrapperScript;

/// The section that marks a harness which `kraken init` has written, and which nobody has checked yet.
pub const GENERATED_SECTION: &str = ".kraken_generated";
/// What the user is told of such a harness.
pub const GENERATED: &str =
    "written by `kraken init`, and may misuse the API: check its calls against the library's docs";

/// The facts about a build that decide how it is run, and which bugs it can show. A supervisor starts its worker from a
/// serialised copy, so only what can be worked out again may be skipped.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BuildFacts {
    /// The sanitizers and UBSan's checks, by their names in `-fsanitize`. A check that is left out begins with `no-`.
    pub sanitizers: BTreeSet<String>,
    /// Whether `kraken build` made it.
    pub is_for_oss_fuzz: bool,
    /// Whether it has suppressions of its own, or options of its own that name some.
    pub has_suppressions: bool,
    /// Whether it may turn the search for leaks off by itself.
    pub may_ignore_leaks: bool,
    /// Whether some of its code was built with `trace-pc-guard`, which gives Kraken no coverage.
    pub has_pc_guards: bool,
    /// See [`Language`].
    pub language: Language,
    /// See [`Replayer::modules`](crate::replay::Replayer::modules). All clones share them.
    #[serde(skip)]
    pub(crate) modules: Arc<OnceLock<Vec<CounterMap>>>,
    /// See [`Replayer::code`](crate::replay::Replayer::code).
    #[serde(skip)]
    pub(crate) code: Arc<OnceLock<String>>,
    /// The features that `kraken cargo` has built it with.
    pub features: Option<Features>,
    /// Whether it has the [`GENERATED_SECTION`].
    pub is_generated: bool,
    /// The script that it runs.
    pub script: Option<Script>,
    /// The Go function that Kraken has built it from.
    pub go: Option<Origin>,
    /// The shell script that the user knows as the target, and that starts it.
    pub wrapper: Option<WrapperScript>,
}

/// The features of a fuzz crate in one build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features {
    /// Those that the user has asked for.
    pub chosen: BTreeSet<String>,
    /// All that were on. A default one that is added comes with the code, as a fix does.
    pub all: BTreeSet<String>,
    /// The user's other choices, as the flags of `kraken cargo` and of cargo-fuzz, such as `--no-default-features`.
    #[serde(default)]
    pub flags: BTreeSet<String>,
}

impl Features {
    /// The flag for a build without debug assertions and overflow checks.
    pub const WITHOUT_ASSERTIONS: &str = "-O";
    /// All the flags that there are.
    pub const FLAGS: [&str; 3] = ["--no-default-features", "--all-features", Self::WITHOUT_ASSERTIONS];

    /// The arguments that choose them again. A store may have recorded any word as a flag.
    pub fn arguments(&self) -> Vec<String> {
        let list = Vec::from_iter(self.chosen.iter().cloned()).join(",");
        let chosen = ["--features".into(), list].into_iter().filter(|_| !self.chosen.is_empty());
        chosen
            .chain(Self::FLAGS.into_iter().filter(|flag| self.flags.contains(*flag)).map(String::from))
            .collect()
    }
}

/// What a target that runs a script is made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    /// The path of the interpreter.
    pub interpreter: String,
    /// The path of the script.
    pub path: String,
}

/// The file beside a `program` in which `kraken cargo` lists its features.
pub fn features_file(program: &Path) -> PathBuf {
    program.with_added_extension("features")
}

/// The sanitizers that give a build its name, in the order of their cost. `undefined` stands for all of UBSan's checks.
const BY_COST: [&str; 5] = ["leak", "undefined", "address", "memory", "thread"];

/// The places in [`BY_COST`] of these `sanitizers`.
fn ranks(sanitizers: &BTreeSet<String>) -> BTreeSet<usize> {
    const UNDEFINED: usize = 1;
    let turned_on = sanitizers.iter().filter(|word| !word.starts_with("no-"));
    turned_on.map(|word| BY_COST.iter().position(|name| name == word).unwrap_or(UNDEFINED)).collect()
}

/// The name of a build that has these `sanitizers`, such as `none`, `address` or `address+undefined`.
pub fn build_name(sanitizers: &BTreeSet<String>) -> String {
    let names: Vec<&str> = ranks(sanitizers).into_iter().rev().map(|rank| BY_COST[rank]).collect();
    if names.is_empty() { "none".into() } else { names.join("+") }
}

/// A number that is lower for a build whose `sanitizers` usually let it run faster.
pub fn slowness(sanitizers: &BTreeSet<String>) -> usize {
    ranks(sanitizers).into_iter().map(|rank| 1 << rank).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_are_named_and_ordered_by_their_sanitizers() {
        let from_the_fastest = [
            ("no-shift", "none"),
            ("null shift no-function", "undefined"),
            ("address", "address"),
            ("undefined address", "address+undefined"),
            ("memory", "memory"),
            ("thread", "thread"),
        ]
        .map(|(words, name)| (words.split(' ').map(String::from).collect(), name));
        from_the_fastest.iter().for_each(|(sanitizers, name)| assert_eq!(build_name(sanitizers), *name));
        assert!(from_the_fastest.map(|(sanitizers, _)| slowness(&sanitizers)).is_sorted_by(|a, b| a < b));
    }
}
