//! The arguments that say how a target is run. What they leave out is as the campaign had it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kraken_campaign::target::replay::Replayer;
use kraken_manager::conditions::{Conditions, Overrides, Setup};
use kraken_manager::project::TargetSettings;
use kraken_manager::target_file;

use super::values::{DEFAULT_RSS_LIMIT_MB, duration, suffix};
use crate::build::python;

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
    /// The target's arguments, with @@ for the input's path [default: those last used in the work folder]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// The conditions for a target that no campaign has run.
pub(crate) fn default_conditions() -> Conditions {
    Conditions::basic(String::new(), Vec::new(), String::new(), 0.0, DEFAULT_RSS_LIMIT_MB)
}

impl RunArgs {
    /// Makes a replayer for a project's `target`, with its `settings` for what the user has left out.
    pub(crate) fn replayer_with(&self, target: &Path, settings: &TargetSettings) -> Result<Replayer> {
        let with_defaults = Self {
            timeout: self.timeout.or(settings.timeout),
            suffix: self.suffix.clone().or_else(|| suffix(settings.suffix.as_ref()?).ok()),
            input_file: self.input_file.clone().or(settings.input_file.clone()),
            arguments: if self.arguments.is_empty() { &settings.arguments } else { &self.arguments }.clone(),
        };
        let mut replayer = with_defaults.replayer(target)?;
        replayer.target.variables.extend(settings.variables.clone());
        Ok(replayer)
    }

    /// What the user has chosen, with the target `named`.
    pub(crate) fn overrides(&self, named: Option<&Path>) -> Overrides {
        Overrides {
            target: named.map(PathBuf::from),
            timeout: self.timeout,
            suffix: self.suffix.clone(),
            input_file: self.input_file.clone(),
            arguments: self.arguments.clone(),
        }
    }

    /// Prepares to run the target `named`, or else the one in `recorded` or in the campaign's `latest` conditions.
    pub(crate) fn setup(
        &self,
        named: Option<&Path>,
        recorded: &Conditions,
        latest: &Conditions,
    ) -> Result<Setup> {
        let script = named.filter(|named| target_file::is_python_script(named));
        let built = script.map(|script| python::build(script, None, None)).transpose()?;
        let overrides = self.overrides(built.as_deref().or(named));
        recorded.restore(target_file::open(&recorded.choose_target(&overrides, latest)?)?, &overrides)
    }

    /// Makes a replayer for a target that no campaign has run.
    pub(crate) fn replayer(&self, target: &Path) -> Result<Replayer> {
        let conditions = default_conditions();
        Ok(self.setup(Some(target), &conditions, &conditions)?.replayer)
    }
}
