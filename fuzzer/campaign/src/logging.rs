//! The logger of the `kraken` program, and of a target that is started with libFuzzer's flags.
//!
//! Kraken's `warn!` and `info!` lines are for the user, and are always shown. Its `debug!` lines, and the lines of
//! other crates, are shown on request. A worker installs no logger, so nothing is logged while it fuzzes.

use std::time::Instant;

use env_filter::{Builder, Filter};
use kraken_os::text::printable;
use log::{Level, LevelFilter, Log, Metadata, Record};

/// How the names of Kraken's crates begin.
const OWN_CRATES: [&str; 2] = ["kraken", "libafl_kraken"];
/// The filter that stands for `-v`. Each name is a prefix. The broker's many lines would bury the rest.
const VERBOSE: &str = "kraken=debug,libafl=debug,ll_mp=warn";

/// How a program shows its lines.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// The text that goes before a warning.
    pub warning: &'static str,
    /// The text that goes before a note.
    pub note: &'static str,
    /// Prints one line, which has no control characters but line breaks and tabs. It must not log.
    pub print: fn(&str),
}

struct Logger {
    style: Style,
    on_request: Filter,
    started: Instant,
}

fn is_for_the_user(metadata: &Metadata) -> bool {
    metadata.level() <= Level::Info && OWN_CRATES.iter().any(|name| metadata.target().starts_with(name))
}

impl Logger {
    fn format(&self, record: &Record) -> String {
        let prefix = match record.level() {
            level if !is_for_the_user(record.metadata()) => {
                format!("[{:.3} {level} {}] ", self.started.elapsed().as_secs_f64(), record.target())
            }
            Level::Info => self.style.note.into(),
            _ => self.style.warning.into(),
        };
        printable(&format!("{prefix}{}", record.args()))
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        is_for_the_user(metadata) || self.on_request.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if is_for_the_user(record.metadata()) || self.on_request.matches(record) {
            (self.style.print)(&self.format(record));
        }
    }

    fn flush(&self) {}
}

/// The filter for the lines that are shown on request, and the reason if `rust_log` cannot be read.
fn filter(is_verbose: bool, rust_log: &str) -> (Filter, Option<String>) {
    let mut builder = Builder::new();
    builder.filter_level(LevelFilter::Off);
    if is_verbose {
        builder.parse(VERBOSE);
    }
    let error = builder.try_parse(rust_log).err().map(|error| error.to_string());
    (builder.build(), error)
}

/// Installs the logger, unless this process has one. `RUST_LOG` adds to what `is_verbose` shows.
pub fn init(style: Style, is_verbose: bool) {
    let (on_request, error) = filter(is_verbose, &std::env::var("RUST_LOG").unwrap_or_default());
    log::set_max_level(on_request.filter().max(LevelFilter::Info));
    _ = log::set_boxed_logger(Box::new(Logger { style, on_request, started: Instant::now() }));
    if let Some(error) = error {
        log::warn!("RUST_LOG is ignored: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_add_lines_and_never_hide_a_warning() {
        let cases = [
            (false, "", "kraken_manager::run", Level::Warn, true),
            (false, "", "kraken_manager::run", Level::Debug, false),
            (false, "", "libafl::events", Level::Error, false),
            (false, "off", "kraken::commands", Level::Info, true),
            (false, "my_crate=trace", "libafl_kraken::launcher", Level::Warn, true),
            (false, "my_crate=trace", "libafl_kraken::launcher", Level::Debug, false),
            (false, "debug", "ll_mp", Level::Debug, true),
            (false, "kraken_sync=debug", "kraken_sync::node", Level::Debug, true),
            (true, "", "libafl_kraken::launcher", Level::Debug, true),
            (true, "", "ll_mp", Level::Warn, true),
            (true, "", "ll_mp", Level::Info, false),
            (true, "", "reqwest::connect", Level::Debug, false),
        ];
        for (is_verbose, rust_log, target, level, is_shown) in cases {
            let style = Style { warning: "", note: "", print: |_| () };
            let logger =
                Logger { style, on_request: filter(is_verbose, rust_log).0, started: Instant::now() };
            let metadata = Metadata::builder().target(target).level(level).build();
            assert_eq!(logger.enabled(&metadata), is_shown, "{is_verbose} {rust_log:?} {target} {level}");
        }
    }
}
