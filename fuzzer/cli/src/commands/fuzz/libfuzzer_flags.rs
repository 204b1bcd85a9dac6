//! Takes libFuzzer's flags after `--`, where the users of cargo-fuzz write them, for Kraken's own options.

use std::ffi::OsString;

use anyhow::Result;
use kraken_targets::flags::Flags;
use log::warn;

use super::Options;
use crate::args::run_args::RunArgs;

/// The flags for which `kraken fuzz` has an option.
const ADOPTED: [&str; 7] = ["dict", "max_len", "max_total_time", "rss_limit_mb", "runs", "seed", "timeout"];

impl Options {
    /// Moves those flags from the target's arguments to the options that the user has left out.
    pub(crate) fn adopt_libfuzzer_flags(&mut self) -> Result<()> {
        let RunArgs { arguments, timeout, rss_limit, .. } = &mut self.run_args;
        let (flags, _) = Flags::parse(arguments)?;
        let is_adopted = |word: &OsString| {
            ADOPTED
                .iter()
                .any(|name| flags.has(name) && word.to_string_lossy().starts_with(&format!("-{name}=")))
        };
        arguments.retain(|word| !is_adopted(word));
        for name in flags.names().into_iter().filter(|name| !ADOPTED.contains(name)) {
            warn!("-{name} goes to the target, and has no effect on Kraken");
        }
        *timeout = timeout.or(flags.has("timeout").then(|| flags.duration("timeout")));
        let megabytes =
            || flags.positive("rss_limit_mb").map_or(0, |limit| limit.try_into().unwrap_or(u32::MAX));
        *rss_limit = rss_limit.or(flags.has("rss_limit_mb").then(megabytes));
        self.time = self.time.or(flags.positive("max_total_time").map(|_| flags.duration("max_total_time")));
        // Under `-runs=0` only the seeds are run, and those are run in any case.
        self.runs = self.runs.or(u64::try_from(flags.number("runs")).ok().map(|runs| runs.max(1)));
        self.seed = self.seed.or(flags.positive("seed"));
        self.max_len = self.max_len.or_else(|| flags.max_len());
        self.dictionaries.extend(flags.path("dict").map(OsString::from));
        Ok(())
    }
}

#[test]
fn a_flag_becomes_an_option_unless_that_is_given_and_other_words_stay() {
    use clap::{Args, FromArgMatches};
    let line =
        "fuzz --runs 5 -- -max_len=64 -runs=9 --own -mine=1 -timeout=3 -ignore_remaining_args=1 -seed=2";
    let matches = Options::augment_args(clap::Command::new("fuzz")).get_matches_from(line.split(' '));
    let mut options = Options::from_arg_matches(&matches).unwrap();
    options.adopt_libfuzzer_flags().unwrap();
    assert_eq!((options.max_len, options.runs, options.seed, options.time), (Some(64), Some(5), None, None));
    assert_eq!(options.run_args.timeout.unwrap().as_secs(), 3);
    assert_eq!(options.run_args.arguments, ["--own", "-mine=1", "-ignore_remaining_args=1", "-seed=2"]);
}
