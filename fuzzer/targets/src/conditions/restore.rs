//! Makes a replayer from recorded conditions, and says which of them cannot be had.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use kraken_os::confinement::Landlock;
use kraken_os::watch::Limits;

use super::narrowing::content_hash;
use super::{Conditions, environment, hash_of_arguments, short_hash};
use crate::options::OptionFuzzing;
use crate::oss_fuzz_files::OssFuzzFiles;
use crate::replay::Replayer;
use crate::spec::RunSpec;
use crate::{Kind, Permissions, ReportStyle, Target, credentials};

/// The timeout, unless the user or an options file chooses another.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// It leads to the build under test, so its present value is tried before the recorded one.
pub(super) const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The ways to run a target under recorded conditions.
#[derive(Debug, Clone)]
pub struct Setup {
    /// It has the present environment, with the recorded values added.
    pub replayer: Replayer,
    /// It has the recorded variables and no others, since one that has been set since then may hide a bug.
    pub exact_replayer: Replayer,
    /// Each condition that cannot be had, and so may be why an input passes.
    pub doubts: Vec<String>,
    /// Whether the target may be refused a write that it was allowed then.
    is_confined_otherwise: bool,
}

impl Setup {
    /// Says why it proves nothing that `input` passes after `earlier`, if the target is now refused a write on the way.
    pub fn doubt_of_refusal(&self, earlier: &[&[u8]], input: &[u8]) -> Option<String> {
        self.is_confined_otherwise.then(|| self.replayer.refusal(earlier, input, &|| false))?
    }
}

/// The sanitizers and checks that a build with `then` had, and that one with `now` may lack.
pub fn lost_sanitizers(then: &BTreeSet<String>, now: &BTreeSet<String>) -> Vec<String> {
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
    /// Prepares to run `target`, which has just been opened, as `spec` says, and otherwise as the recorded one was run.
    pub fn restore(&self, mut target: Target, spec: &RunSpec) -> Result<Setup> {
        let OssFuzzFiles { flags, variables, .. } = OssFuzzFiles::of(target.path())?;
        target.variables = variables;
        target.variables.extend(self.named_credentials.iter().filter_map(|name| credentials::look_up(name)));
        target.variables.extend(spec.variables.clone());
        target.permissions = self.permissions(spec)?;
        target.permissions.announce(target.variables.iter());
        target.arguments = spec.arguments.clone();
        if target.arguments.is_empty() {
            target.arguments = self.arguments.iter().map(OsString::from).collect();
        }
        target.suffix = spec.suffix.clone().unwrap_or_else(|| self.suffix.clone());
        target.set_input_file(
            spec.input_file.as_ref().map(Path::new).or(self.input_file.as_ref().map(Path::new)),
        )?;
        target.executor = spec.executor.unwrap_or_default();
        target.options = self.options(spec).filter(|_| target.kind == Kind::Program);
        ensure!(
            target.options.is_none() || target.permissions.means.landlock != Landlock::Missing,
            "an option can make a program change any file, so --fuzz-options needs it confined: {}",
            if spec.is_unconfined { "leave out --unconfined" } else { "this machine has no Landlock" }
        );
        let mut doubts = self.doubts_about(&target);

        let recorded_folder = self.folder.as_ref().map(Path::new);
        // A target that ran in its `$OUT` may now be in another.
        let own_folder = target.own_folder().map(PathBuf::from);
        let is_out = recorded_folder.is_some() && recorded_folder == Path::new(&self.target).parent();
        let recorded_folder =
            own_folder.as_deref().filter(|_| is_out).or(recorded_folder).filter(|folder| folder.is_dir());
        let (folder, doubt) = self.choose_folder(recorded_folder, own_folder.as_deref(), spec);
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
            let is_overridden = spec.variables.iter().any(|(given, _)| given == name);
            let recorded = variable.value.as_ref().filter(|_| !is_overridden);
            let Some(value) = recorded.or(unchanged) else {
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
                "it ran with other values of {names}{more}, which were not kept: give them as they were with --env"
            ));
        }

        let recorded =
            Duration::try_from_secs_f64(self.timeout_seconds).ok().filter(|timeout| !timeout.is_zero());
        let timeout = spec.timeout.or(recorded).or(flags.has("timeout").then(|| flags.duration("timeout")));
        // Limits have been recorded if there is a timeout, since 0 is a valid one for memory.
        let rss_limit_mb =
            recorded.map_or(flags.positive("rss_limit_mb").unwrap_or(0), |_| self.rss_limit_mb);
        let rss_limit_mb = spec.rss_limit_mb.map_or(rss_limit_mb.min(u32::MAX.into()), u64::from);
        let means = target.permissions.means;
        let is_recorded = self.arguments_hash.is_some();
        let is_confined_otherwise =
            if is_recorded { self.means != Some(means) } else { !means.has_namespace };
        let replayer = Replayer {
            target,
            limits: Limits::new(timeout.unwrap_or(DEFAULT_TIMEOUT), rss_limit_mb),
            checks: self.checks.unwrap_or_else(|| flags.checks(rss_limit_mb)),
            reports: ReportStyle::Symbolised,
        };
        Ok(Setup {
            exact_replayer: Replayer { target: exact, ..replayer.clone() },
            replayer,
            doubts,
            is_confined_otherwise,
        })
    }

    /// How a program's options are fuzzed, if they were then or are to be now.
    fn options(&self, spec: &RunSpec) -> Option<OptionFuzzing> {
        let mut options =
            self.options.clone().or_else(|| spec.fuzzes_options.then(OptionFuzzing::default))?;
        options.forbidden.extend(spec.forbidden_options.clone());
        Some(options)
    }

    /// The permissions that the user gives now. Where the target could change real files then, its writes stay private.
    fn permissions(&self, spec: &RunSpec) -> Result<Permissions> {
        let folder_of = |path| Path::new(path).ancestors().find(|path| path.is_dir()).map(OsString::from);
        let private = self.writable.iter().filter_map(folder_of).collect();
        Ok(Permissions { private, ..spec.permissions()? })
    }

    /// Says how `target` and its command line differ from the recorded ones.
    fn doubts_about(&self, target: &Target) -> Vec<String> {
        let mut doubts = Vec::new();
        let lost = lost_sanitizers(&self.sanitizers, &target.facts.sanitizers);
        if !lost.is_empty() {
            doubts.push(format!(
                "it was found with -fsanitize={}, which {} lacks: name such a build with --target",
                lost.join(","),
                target.file.display()
            ));
        }
        if let Some((then, now)) = self
            .features
            .as_ref()
            .zip(target.facts.features.as_ref())
            .filter(|(then, now)| then.arguments() != now.arguments() || !then.all.is_subset(&now.all))
        {
            let [then, now] =
                [then, now].map(|one| Vec::from_iter(one.all.iter().chain(&one.flags).cloned()).join(", "));
            doubts.push(format!("it was found with the features [{then}], and this build has [{now}]"));
        }
        if self.arguments_hash.as_ref().is_some_and(|hash| *hash != hash_of_arguments(&target.arguments)) {
            doubts.push("it was found with other arguments: give those after --".into());
        }
        for (path, _) in self.named_files.iter().filter(|(path, hash)| is_lacking(path.as_ref(), hash)) {
            doubts.push(format!("it may need {path}, which is missing or has changed"));
        }
        let Permissions { means, writable, .. } = &target.permissions;
        if self.is_unconfined && means.confines() {
            doubts.push("it was found with --unconfined".into());
        }
        let is_refused =
            |path: &&String| !writable.iter().any(|allowed| Path::new(path).starts_with(allowed));
        for path in
            self.writable.iter().filter(is_refused).filter(|_| means.confines() && !means.has_namespace)
        {
            doubts.push(format!("it was found with --allow-write {path}"));
        }
        if target.suffix != self.suffix {
            doubts.push(format!("it was found with --suffix '{}'", self.suffix));
        }
        doubts
    }

    /// Chooses between the `recorded` working folder and the usual one, which is `None`. That is the target's `own`, if it has
    /// one, and otherwise the current one.
    fn choose_folder<'a>(
        &self,
        recorded: Option<&'a Path>,
        own: Option<&Path>,
        spec: &RunSpec,
    ) -> (Option<&'a Path>, Option<String>) {
        let usual = own.map(PathBuf::from).or_else(|| std::env::current_dir().ok());
        let Some(needed) = &self.needed_files else {
            // The user's own arguments may be paths from the current folder.
            let folder = recorded.filter(|_| spec.arguments.is_empty());
            let is_there = folder.is_some() || recorded.is_some() && recorded == usual.as_deref();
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
                (None, first_lacking(own.unwrap_or(".".as_ref())).map(doubt))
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
