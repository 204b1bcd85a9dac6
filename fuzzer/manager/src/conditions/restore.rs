//! Makes a replayer from recorded conditions, and says which of them cannot be had.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use kraken_campaign::target::replay::Replayer;
use kraken_campaign::target::{ReportStyle, Target};
use kraken_os::watch::Limits;

use super::narrowing::content_hash;
use super::{Conditions, environment, hash_of_arguments, short_hash};
use crate::oss_fuzz_files::OssFuzzFiles;

/// The timeout, unless the user or an options file chooses another.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// It leads to the build under test, so its present value is tried before the recorded one.
pub(super) const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// What the user has chosen in the place of recorded conditions.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// The target.
    pub target: Option<PathBuf>,
    /// The timeout.
    pub timeout: Option<Duration>,
    /// The end of the name of a program's input file.
    pub suffix: Option<String>,
    /// The fixed path of a program's input file.
    pub input_file: Option<PathBuf>,
    /// The target's arguments, unless this is empty.
    pub arguments: Vec<OsString>,
}

/// The ways to run a target under recorded conditions.
#[derive(Debug, Clone)]
pub struct Setup {
    /// It has the present environment, with the recorded values added.
    pub replayer: Replayer,
    /// It has the recorded variables and no others, since one that has been set since then may hide a bug.
    pub exact_replayer: Replayer,
    /// Each condition that cannot be had, and so may be why an input passes.
    pub doubts: Vec<String>,
}

/// The sanitizers and checks that a build with `then` had, and that one with `now` may lack.
fn lost_sanitizers(then: &BTreeSet<String>, now: &BTreeSet<String>) -> Vec<String> {
    const OUTSIDE_UBSAN: [&str; 9] = [
        "address",
        "memory",
        "thread",
        "leak",
        "integer",
        "unsigned-integer-overflow",
        "implicit-conversion",
        "float-divide-by-zero",
        "local-bounds",
    ];
    let has = |name: &str| {
        now.contains(name)
            || name == "leak" && now.contains("address")
            || now.contains("undefined") && !OUTSIDE_UBSAN.contains(&name)
    };
    let missing = then.iter().filter(|name| !name.starts_with("no-") && !has(name)).map(String::as_str);
    let turned_off =
        now.difference(then).filter_map(|word| word.strip_prefix("no-")).filter(|_| !then.is_empty());
    missing.chain(turned_off).map(String::from).collect()
}

/// Whether the file at `path` is missing, or no longer has the content of this `hash`.
fn is_lacking(path: &Path, hash: &Option<String>) -> bool {
    !path.exists() || hash.is_some() && *hash != content_hash(path)
}

impl Conditions {
    /// Chooses the target to run: the user's, or else the recorded one, or else the campaign's `latest`.
    pub fn choose_target(&self, overrides: &Overrides, latest: &Self) -> Result<PathBuf> {
        let recorded = Some(&self.target).filter(|path| Path::new(path).exists()).unwrap_or(&latest.target);
        ensure!(
            overrides.target.is_some() || !recorded.is_empty(),
            "the work folder names no target: give --target"
        );
        Ok(overrides.target.clone().unwrap_or_else(|| recorded.into()))
    }

    /// Prepares to run `target`, which has just been opened, as the recorded one was run.
    pub fn restore(&self, mut target: Target, overrides: &Overrides) -> Result<Setup> {
        let OssFuzzFiles { flags, variables, .. } = OssFuzzFiles::of(target.path())?;
        target.variables = variables;
        target.arguments = overrides.arguments.clone();
        if target.arguments.is_empty() {
            target.arguments = self.arguments.iter().map(OsString::from).collect();
        }
        target.suffix = overrides.suffix.clone().unwrap_or_else(|| self.suffix.clone());
        let input_file = overrides.input_file.as_ref().map(std::path::absolute).transpose()?;
        target.input_file =
            input_file.map(OsString::from).or_else(|| self.input_file.clone().map(OsString::from));
        let mut doubts = self.doubts_about(&target, overrides);

        let recorded_folder = self.folder.as_ref().map(Path::new).filter(|folder| folder.is_dir());
        let (folder, doubt) = self.choose_folder(recorded_folder, overrides);
        target.folder = folder.map(OsString::from);
        doubts.extend(doubt);

        let present = environment(&target);
        let mut exact = Target { inherits_environment: false, variables: Vec::new(), ..target.clone() };
        exact.folder = exact.folder.or(recorded_folder.map(OsString::from));
        exact
            .variables
            .extend(present.get_key_value(LIBRARY_PATH).map(|(name, value)| (name.clone(), value.clone())));
        let mut changed = Vec::new();
        for (name, variable) in &self.variables {
            let unchanged = present.get(name).filter(|value| short_hash(value.as_bytes()) == variable.hash);
            let Some(value) = variable.value.as_ref().or(unchanged) else {
                changed.push(name.as_str());
                continue;
            };
            exact.variables.push((name.clone(), value.clone()));
            if present.get(name).is_none_or(|now| now != value && name != LIBRARY_PATH) {
                target.variables.push((name.clone(), value.clone()));
            }
        }
        if !changed.is_empty() {
            let more = if changed.len() > 5 { " and others" } else { "" };
            let names = changed[..changed.len().min(5)].join(", ");
            doubts.push(format!(
                "it ran with other values of {names}{more}, which were not kept: set them as they were"
            ));
        }

        let recorded =
            Duration::try_from_secs_f64(self.timeout_seconds).ok().filter(|timeout| !timeout.is_zero());
        let timeout =
            overrides.timeout.or(recorded).or(flags.has("timeout").then(|| flags.duration("timeout")));
        let rss_limit_mb = self.rss_limit_mb.min(u32::MAX.into());
        let replayer = Replayer {
            target,
            limits: Limits::new(timeout.unwrap_or(DEFAULT_TIMEOUT), rss_limit_mb),
            checks: self.checks.unwrap_or_else(|| flags.checks(rss_limit_mb)),
            reports: ReportStyle::Symbolised,
        };
        Ok(Setup { exact_replayer: Replayer { target: exact, ..replayer.clone() }, replayer, doubts })
    }

    /// Says how `target` and its command line differ from the recorded ones.
    fn doubts_about(&self, target: &Target, overrides: &Overrides) -> Vec<String> {
        let mut doubts = Vec::new();
        if overrides.target.is_none() && Path::new(&self.target).file_name() != target.path().file_name() {
            doubts.push(format!(
                "it was found in {}, which is missing: name its new build with --target",
                self.target
            ));
        }
        let lost = lost_sanitizers(&self.sanitizers, &target.facts.sanitizers);
        if !lost.is_empty() {
            doubts.push(format!(
                "it was found with -fsanitize={}, which {} lacks: name such a build with --target",
                lost.join(","),
                target.file.display()
            ));
        }
        if self.arguments_hash.as_ref().is_some_and(|hash| *hash != hash_of_arguments(&target.arguments)) {
            doubts.push("it was found with other arguments: give those after --".into());
        }
        for (path, _) in self.named_files.iter().filter(|(path, hash)| is_lacking(path.as_ref(), hash)) {
            doubts.push(format!("it may need {path}, which is missing or has changed"));
        }
        if target.suffix != self.suffix {
            doubts.push(format!("it was found with --suffix '{}'", self.suffix));
        }
        doubts
    }

    /// Chooses between the `recorded` working folder and the current one, which is `None`.
    fn choose_folder<'a>(
        &self,
        recorded: Option<&'a Path>,
        overrides: &Overrides,
    ) -> (Option<&'a Path>, Option<String>) {
        let Some(needed) = &self.needed_files else {
            // The user's own arguments may be paths from the current folder.
            let folder = recorded.filter(|_| overrides.arguments.is_empty());
            let is_there = folder.is_some()
                || recorded.is_some_and(|path| std::env::current_dir().is_ok_and(|here| here == path));
            let name = self.folder.as_deref().unwrap_or("on another machine");
            return (folder, (!is_there).then(|| format!("it may need its working folder, {name}")));
        };
        let first_lacking = |folder: &Path| {
            needed.iter().find(|(name, hash)| is_lacking(&folder.join(name), hash)).map(|(name, _)| name)
        };
        match recorded.filter(|folder| !needed.is_empty() && first_lacking(folder).is_none()) {
            Some(folder) => (Some(folder), None),
            None => {
                let doubt =
                    |name| format!("it needs {name} in its working folder, which is missing or has changed");
                (None, first_lacking(".".as_ref()).map(doubt))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_must_have_each_sanitizer_or_a_group_that_includes_it() {
        for (then, now, expected) in [
            ("address", "address undefined", ""),
            ("address", "undefined", "address"),
            ("", "address no-shift", ""),
            ("leak", "address", ""),
            ("shift null", "undefined", ""),
            ("undefined", "shift", "undefined"),
            ("undefined", "undefined no-shift", "shift"),
            ("undefined no-shift", "undefined", ""),
            ("unsigned-integer-overflow", "undefined", "unsigned-integer-overflow"),
        ] {
            let set = |text: &str| text.split_whitespace().map(String::from).collect();
            assert_eq!(lost_sanitizers(&set(then), &set(now)).join(" "), expected, "{then} -> {now}");
        }
    }
}
