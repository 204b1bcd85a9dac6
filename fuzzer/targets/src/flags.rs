//! libFuzzer's flags, from a command line or an `.options` file.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use libafl_kraken::limits::MAX_INPUT_LEN;
use log::{Level, warn};

use crate::checks::Checks;

/// The definition of one flag.
struct FlagSpec {
    name: &'static str,
    /// The default of a numeric flag. A flag that takes a path has none.
    default: Option<i64>,
    help: &'static str,
}

const fn number(name: &'static str, default: i64, help: &'static str) -> FlagSpec {
    FlagSpec { name, default: Some(default), help }
}

const fn path(name: &'static str, help: &'static str) -> FlagSpec {
    FlagSpec { name, default: None, help }
}

/// The flags that Kraken acts on.
const FLAGS: &[FlagSpec] = &[
    number("runs", -1, "stop after this many executions; the seeds are always run"),
    number("max_total_time", 0, "stop after this many seconds"),
    path("stop_file", "stop once this file has something in it"),
    number("seed", 0, "with one worker and -runs, the same number repeats a run"),
    number("max_len", 0, "the longest input; 0 means 4096 bytes, or the longest seed"),
    number("only_ascii", 0, "make only printable ASCII and white space"),
    path("dict", "a dictionary, or a folder with one token in each file"),
    path("seed_inputs", "more seeds: files between commas, or @ and a file that lists them so"),
    number("fork", 0, "run up to this many workers"),
    number("ignore_crashes", 0, "under -fork, go on after a crash or a leak"),
    number("ignore_timeouts", 1, "under -fork, go on after a timeout"),
    number("ignore_ooms", 1, "under -fork, go on after running out of memory"),
    number("jobs", 0, "go on until this many failures, with the budget of this many runs"),
    number("workers", 0, "under -jobs, run up to this many workers; 0 means half the CPUs"),
    number("timeout", 1200, "seconds that one input may take; 0 for any"),
    number("report_slow_units", 10, "save an input that takes this many seconds"),
    number("rss_limit_mb", 2048, "memory that a worker may use; 0 for any"),
    number("malloc_limit_mb", 0, "a single allocation this large fails; 0 means -rss_limit_mb"),
    number("detect_leaks", 1, "look for leaks after each input, under LeakSanitizer"),
    path("artifact_prefix", "what goes before the name of a failing input's file"),
    path("exact_artifact_path", "the file for the first failing input"),
    number("create_missing_dirs", 0, "make the first folder, and those of the two flags above"),
    number("error_exitcode", 77, "the exit status after a crash or a leak"),
    number("timeout_exitcode", 70, "the exit status after a timeout"),
    number("close_fd_mask", 0, "discard the target's standard output (1), error (2) or both (3)"),
    number("merge", 0, "add to the first folder the inputs of the others that bring coverage"),
    number("set_cover_merge", 0, "like -merge, but add as few inputs as possible"),
    path("merge_control_file", "lets a later merge skip the inputs that failed in this one"),
    number("minimize_crash", 0, "shorten a failing input"),
    number("cleanse_crash", 0, "blank a failing input's other bytes, into -exact_artifact_path"),
    number("handle_segv", 1, "report SIGSEGV"),
    number("handle_bus", 1, "report SIGBUS"),
    number("handle_abrt", 1, "report SIGABRT"),
    number("handle_ill", 1, "report SIGILL"),
    number("handle_fpe", 1, "report SIGFPE"),
    number("handle_trap", 1, "report SIGTRAP"),
    number("verbosity", 1, "0 leaves out the lines of progress, and 2 adds debugging lines"),
    number("print_final_stats", 0, "print counts at the end"),
    number("ignore_remaining_args", 0, "leave the rest of the command line to the harness"),
    number("help", 0, "print this"),
];

/// The flags that are accepted and do nothing. Most steer libFuzzer's search, where Kraken has its own.
const IGNORED_FLAGS: &str = "analyze_dict collect_data_flow cross_over cross_over_uniform_dist data_flow_trace \
    dump_coverage entropic entropic_feature_frequency_threshold entropic_number_of_rarest_features \
    entropic_scale_per_exec_time exit_on_item exit_on_src_pos features_dir focus_function fork_corpus_groups \
    handle_int handle_term handle_usr1 handle_usr2 handle_winexcept handle_xfsz keep_seed len_control \
    mutate_depth mutation_graph_file prefer_small print_corpus_stats print_coverage print_full_coverage \
    print_funcs print_pcs purge_allocator_interval reduce_depth reduce_inputs reload shrink shuffle \
    trace_malloc use_clang_coverage use_cmp use_counters use_memmem use_value_profile";

/// The duration that stands for no limit. A longer one could overflow a clock.
const NO_TIME_LIMIT: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Something to tell the user about a flag. The caller logs it, with the name of the file that had the flag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remark {
    /// The level to log it at.
    pub level: Level,
    /// The line to log.
    pub text: String,
}

impl Remark {
    /// A remark on something that is probably meant as it is.
    pub fn note(text: String) -> Self {
        Self { level: Level::Info, text }
    }

    /// A remark on something that is probably a mistake.
    pub fn warning(text: String) -> Self {
        Self { level: Level::Warn, text }
    }

    /// Shows it to the user.
    pub fn log(&self) {
        log::log!(self.level, "{}", self.text);
    }
}

/// The flags that were given, and the other arguments.
#[derive(Debug, Default)]
pub struct Flags {
    numbers: HashMap<&'static str, i64>,
    texts: HashMap<&'static str, OsString>,
    /// The arguments that are not flags, which name folders or files.
    pub paths: Vec<PathBuf>,
}

impl Flags {
    /// Reads a command line, less the program's name. Also returns a remark on each flag that has no effect.
    pub fn parse(arguments: &[OsString]) -> Result<(Self, Vec<Remark>)> {
        let mut flags = Self::default();
        let mut remarks = Vec::new();
        for argument in arguments {
            remarks.extend(match argument.as_bytes() {
                _ if flags.is_on("ignore_remaining_args") => break,
                b"-h" | b"-help" | b"--help" => flags.set("help", "1".as_ref())?,
                b"--" => None,
                [b'-', b'-', ..] => {
                    Some(Remark::note(format!("{} is left to the harness", argument.display())))
                }
                [b'-', flag @ ..] => match flag.iter().position(|&byte| byte == b'=') {
                    Some(at) => flags
                        .set(&String::from_utf8_lossy(&flag[..at]), OsStr::from_bytes(&flag[at + 1..]))?,
                    None => Some(unknown(&argument.to_string_lossy())),
                },
                _ => {
                    flags.paths.push(argument.into());
                    None
                }
            });
        }
        Ok((flags, remarks))
    }

    /// Gives the flag `name` a value. Returns a remark if that has no effect, or not the one that it seems to have.
    pub fn set(&mut self, name: &str, value: &OsStr) -> Result<Option<Remark>> {
        let text = value.to_string_lossy();
        Ok(match FLAGS.iter().find(|flag| flag.name == name) {
            Some(&FlagSpec { name, default: None, .. }) => {
                self.texts.insert(name, value.into());
                None
            }
            Some(&FlagSpec { name, .. }) => {
                // libFuzzer reads as far as the digits go, and scripts have come to rely on it.
                let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
                let digits = digits.split_once('.').map_or(digits, |(whole, _)| whole);
                let number = digits
                    .parse()
                    .ok()
                    .with_context(|| format!("-{name} needs a whole number, not {text:?}"))?;
                self.numbers.insert(name, number);
                (digits != text).then(|| Remark::warning(format!("-{name}={text} is read as {number}")))
            }
            None if IGNORED_FLAGS.split(' ').any(|ignored| ignored == name) => {
                Some(Remark::note(format!("-{name} is accepted, but has no effect in Kraken")))
            }
            None => Some(unknown(&format!("-{name}={text}"))),
        })
    }

    /// The flags that were given and are acted on, sorted.
    pub fn names(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self.numbers.keys().chain(self.texts.keys()).copied().collect();
        names.sort_unstable();
        names
    }

    /// Whether the flag was given.
    pub fn has(&self, name: &str) -> bool {
        self.numbers.contains_key(name) || self.texts.contains_key(name)
    }

    /// A numeric flag's value, or its default.
    pub fn number(&self, name: &str) -> i64 {
        let default = || FLAGS.iter().find(|flag| flag.name == name)?.default;
        self.numbers.get(name).copied().or_else(default).expect("the name is that of a numeric flag")
    }

    /// A numeric flag's value, if that is above 0.
    pub fn positive(&self, name: &str) -> Option<u64> {
        self.number(name).try_into().ok().filter(|&number| number > 0)
    }

    /// Whether a numeric flag is not 0.
    pub fn is_on(&self, name: &str) -> bool {
        self.number(name) != 0
    }

    /// The value of a flag that counts seconds. A value of 0 or less gives ten years.
    pub fn duration(&self, name: &str) -> Duration {
        self.positive(name).map_or(NO_TIME_LIMIT, Duration::from_secs).min(NO_TIME_LIMIT)
    }

    /// A flag that names a file, if it was given and is not empty.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.texts.get(name).filter(|text| !text.is_empty()).map(Path::new)
    }

    /// The value of `-max_len`, lowered to Kraken's limit if need be.
    pub fn max_len(&self) -> Option<usize> {
        let wanted = self.positive("max_len")?;
        if wanted > MAX_INPUT_LEN as u64 {
            warn!("-max_len={wanted} is lowered to the limit, {MAX_INPUT_LEN}");
        }
        Some(wanted.min(MAX_INPUT_LEN as u64) as usize)
    }

    /// The checks that `-detect_leaks` and `-malloc_limit_mb` ask for. The latter defaults to `rss_limit_mb`.
    pub fn checks(&self, rss_limit_mb: u64) -> Checks {
        let malloc_limit_mb = self.positive("malloc_limit_mb").unwrap_or(rss_limit_mb);
        Checks { leaks: self.is_on("detect_leaks"), malloc_limit_mb }
    }

    /// The text for `-help=1`: a line for each flag that is acted on, and the names of the others.
    pub fn help() -> String {
        let line = |FlagSpec { name, default, help }: &FlagSpec| {
            let flag = format!("-{name}={}", default.map_or("PATH".into(), |number| number.to_string()));
            format!("  {flag:<26}  {help}\n")
        };
        format!("{}\nAccepted, with no effect: {IGNORED_FLAGS}", FLAGS.iter().map(line).collect::<String>())
    }
}

fn unknown(flag: &str) -> Remark {
    Remark::warning(format!("unrecognized flag '{flag}'; -help=1 lists the flags"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<(Flags, Vec<Remark>)> {
        Flags::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn flags_and_folders_come_in_any_order_and_the_last_value_wins() {
        let (flags, remarks) =
            parse("-- -runs=1 a -dict=x=y b -runs=7 -ignore_remaining_args=1 c -runs=9").unwrap();
        assert_eq!((flags.number("runs"), flags.number("timeout")), (7, 1200));
        assert_eq!(flags.path("dict"), Some(Path::new("x=y")));
        assert_eq!(flags.paths, ["a", "b"].map(PathBuf::from));
        assert!(remarks.is_empty());
    }

    #[test]
    fn whatever_has_no_effect_is_named() {
        let (flags, remarks) = parse("-shrink=1 -turbo=1 -runs --own -timeout=25s").unwrap();
        for (remark, part) in
            remarks.iter().zip(["no effect", "'-turbo=1'", "'-runs'", "--own", "read as 25"])
        {
            assert!(remark.text.contains(part), "{remark:?}");
        }
        assert_eq!((remarks.len(), flags.number("timeout")), (5, 25));
        assert!(parse("-runs=many").unwrap_err().to_string().contains("-runs needs a whole number"));
    }
}
