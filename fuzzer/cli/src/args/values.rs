//! The defaults and the parsers of options that several subcommands have.

use std::path::Path;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use libafl_kraken::limits::MAX_WORKERS;

/// The work folder, unless the user names one.
pub(crate) const DEFAULT_FOLDER: &str = "kraken-work";

/// The number of CPUs that this process may use.
pub(crate) fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MAX_WORKERS))
}

/// A parser for a number from 1 to `most`.
pub(crate) fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

/// Parses a time such as `90s`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const MAX: Duration = Duration::from_secs(3650 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(time) if time.is_zero() || time > MAX => {
            Err("it must be more than 0, and at most ten years".into())
        }
        parsed => parsed.map_err(|_| "give a number and a unit, such as 500ms, 90s, 10m or 2h".into()),
    }
}

/// A parser for one of `modes`, each of which is a name, a value and a line of help.
pub(crate) fn one_of<T: Copy + Send + Sync>(
    modes: &'static [(&str, T, &str)],
) -> impl TypedValueParser<Value = T> {
    let names =
        PossibleValuesParser::new(modes.iter().map(|&(name, _, help)| PossibleValue::new(name).help(help)));
    names.try_map(|name| modes.iter().find(|mode| mode.0 == name).map(|mode| mode.1).ok_or("unknown mode"))
}

/// The name of the file at `path`, by which a project knows a target.
pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
