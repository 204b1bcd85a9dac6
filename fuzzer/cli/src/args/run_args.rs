//! The arguments that say how a target is run. What they leave out is as the campaign had it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kraken_builder::python;
use kraken_targets::conditions::{Conditions, Overrides, Setup};
use kraken_targets::info::TargetInfo;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::TargetSettings;
use kraken_targets::target_file;

use super::permissions::PermissionArgs;
use super::values::{DEFAULT_RSS_LIMIT_MB, duration, suffix};

/// The options that say how a target is run.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct RunArgs {
    /// An input that runs for longer has failed [default: as in the work folder, or 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// The extension of a program's input file [default: as in the work folder]
    #[arg(long, value_name = "EXT", value_parser = suffix)]
    suffix: Option<String>,
    /// The fixed path from which a program reads its input [default: as in the work folder]
    #[arg(long, value_name = "PATH")]
    input_file: Option<PathBuf>,
    #[command(flatten)]
    permissions: PermissionArgs,
    /// The target's arguments, with @@ for the input's path [default: those last used in the work folder]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// The conditions for a target that no campaign has run.
pub(crate) fn default_conditions() -> Conditions {
    Conditions::basic(String::new(), Vec::new(), String::new(), 0.0, DEFAULT_RSS_LIMIT_MB)
}

impl RunArgs {
    /// What the user has chosen, with the target `named`.
    pub(crate) fn overrides(&self, named: Option<&Path>) -> Overrides {
        self.overrides_with(named, &TargetSettings::default())
    }

    /// Like [`Self::overrides`], with a project's `settings` for what the user has left out.
    fn overrides_with(&self, named: Option<&Path>, settings: &TargetSettings) -> Overrides {
        let settings = settings.overrides();
        let PermissionArgs { allow_write, unconfined, env } = self.permissions.clone();
        Overrides {
            target: named.map(PathBuf::from),
            timeout: self.timeout.or(settings.timeout),
            suffix: self.suffix.clone().or_else(|| suffix(&settings.suffix?).ok()),
            input_file: self.input_file.clone().or(settings.input_file),
            arguments: if self.arguments.is_empty() { settings.arguments } else { self.arguments.clone() },
            rss_limit_mb: settings.rss_limit_mb,
            variables: [settings.variables, env].concat(),
            writable: [settings.writable, allow_write].concat(),
            is_unconfined: unconfined,
        }
    }

    /// Prepares to run the target `named`, or else the one in `recorded` or in the campaign's `latest` conditions.
    pub(crate) fn setup(
        &self,
        named: Option<&Path>,
        recorded: &Conditions,
        latest: &Conditions,
    ) -> Result<Setup> {
        setup(self.overrides(named), recorded, latest)
    }

    /// Makes a replayer for `target`. The user's options come first, then a project's `settings`, and then what is `recorded`.
    pub(crate) fn replayer_with(
        &self,
        target: &Path,
        settings: &TargetSettings,
        recorded: &Conditions,
    ) -> Result<Replayer> {
        Ok(setup(self.overrides_with(Some(target), settings), recorded, recorded)?.replayer)
    }

    /// Makes a replayer for a target that no campaign has run.
    pub(crate) fn replayer(&self, target: &Path) -> Result<Replayer> {
        self.replayer_with(target, &TargetSettings::default(), &default_conditions())
    }
}

fn setup(overrides: Overrides, recorded: &Conditions, latest: &Conditions) -> Result<Setup> {
    let restore = |target: &Path| {
        let overrides =
            Overrides { target: overrides.target.as_ref().map(|_| target.into()), ..overrides.clone() };
        recorded.restore(target_file::open(target)?, &overrides)
    };
    match overrides.target.as_deref().filter(|named| python::is_script(named)) {
        Some(script) => python::build_and_start(script, None, None, |program| {
            restore(program).and_then(|setup| TargetInfo::take(&setup.replayer.target).map(|_| setup))
        }),
        None => restore(&recorded.choose_target(&overrides, latest)?),
    }
}
