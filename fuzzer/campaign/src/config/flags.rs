//! libFuzzer's flags, from a command line or an `.options` file.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use libafl_kraken::limits::MAX_INPUT_LEN;
use log::{Level, warn};

use crate::target::checks::Checks;

/// The flags that are acted on: the name, the default of a number (`None` for a path), and the meaning.
const FLAGS: &[(&str, Option<i64>, &str)] = &[
    ("runs", Some(-1), "stop after this many executions; the seeds are always run"),
    ("max_total_time", Some(0), "stop after this many seconds"),
    ("stop_file", None, "stop once this file has something in it"),
    ("seed", Some(0), "with one worker and -runs, the same number repeats a run"),
    ("max_len", Some(0), "the longest input; 0 means 4096 bytes, or the longest seed"),
    ("only_ascii", Some(0), "make only printable ASCII and white space"),
    ("dict", None, "a dictionary, or a folder with one token in each file"),
    ("seed_inputs", None, "more seeds: files between commas, or @ and a file that lists them so"),
    ("fork", Some(0), "run up to this many workers"),
    ("ignore_crashes", Some(0), "under -fork, go on after a crash or a leak"),
    ("ignore_timeouts", Some(1), "under -fork, go on after a timeout"),
    ("ignore_ooms", Some(1), "under -fork, go on after running out of memory"),
    ("jobs", Some(0), "go on until this many failures, with the budget of this many runs"),
    ("workers", Some(0), "under -jobs, run up to this many workers; 0 means half the CPUs"),
    ("timeout", Some(1200), "seconds that one input may take; 0 for any"),
    ("report_slow_units", Some(10), "save an input that takes this many seconds"),
    ("rss_limit_mb", Some(2048), "memory that a worker may use; 0 for any"),
    ("malloc_limit_mb", Some(0), "a single allocation this large fails; 0 means -rss_limit_mb"),
    ("detect_leaks", Some(1), "look for leaks after each input, under LeakSanitizer"),
    ("artifact_prefix", None, "what goes before the name of a failing input's file"),
    ("exact_artifact_path", None, "the file for the first failing input"),
    ("create_missing_dirs", Some(0), "make the first folder, and those of the two flags above"),
    ("error_exitcode", Some(77), "the exit status after a crash or a leak"),
    ("timeout_exitcode", Some(70), "the exit status after a timeout"),
    ("close_fd_mask", Some(0), "discard the target's standard output (1), error (2) or both (3)"),
    ("merge", Some(0), "add to the first folder the inputs of the others that bring coverage"),
    ("set_cover_merge", Some(0), "like -merge, but add as few inputs as possible"),
    ("merge_control_file", None, "lets a later merge skip the inputs that failed in this one"),
    ("minimize_crash", Some(0), "shorten a failing input"),
    ("cleanse_crash", Some(0), "blank a failing input's other bytes, into -exact_artifact_path"),
    ("handle_segv", Some(1), "report SIGSEGV"),
    ("handle_bus", Some(1), "report SIGBUS"),
    ("handle_abrt", Some(1), "report SIGABRT"),
    ("handle_ill", Some(1), "report SIGILL"),
    ("handle_fpe", Some(1), "report SIGFPE"),
    ("handle_trap", Some(1), "report SIGTRAP"),
    ("verbosity", Some(1), "0 leaves out the lines of progress, and 2 adds debugging lines"),
    ("print_final_stats", Some(0), "print counts at the end"),
    ("ignore_remaining_args", Some(0), "leave the rest of the command line to the harness"),
    ("help", Some(0), "print this"),
];

/// The flags that are accepted and do nothing. Most steer libFuzzer's search, where Kraken has its own.
const INERT: &str = "analyze_dict collect_data_flow cross_over cross_over_uniform_dist data_flow_trace \
    dump_coverage entropic entropic_feature_frequency_threshold entropic_number_of_rarest_features \
    entropic_scale_per_exec_time exit_on_item exit_on_src_pos features_dir focus_function fork_corpus_groups \
    handle_int handle_term handle_usr1 handle_usr2 handle_winexcept handle_xfsz keep_seed len_control \
    mutate_depth mutation_graph_file prefer_small print_corpus_stats print_coverage print_full_coverage \
    print_funcs print_pcs purge_allocator_interval reduce_depth reduce_inputs reload shrink shuffle \
    trace_malloc use_clang_coverage use_cmp use_counters use_memmem use_value_profile";

/// What stands for no limit on time, short of overflowing a clock.
const FOR_EVER: Duration = Duration::from_secs(3650 * 24 * 3600);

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
    /// The folders or files.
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
        Ok(match FLAGS.iter().find(|flag| flag.0 == name) {
            Some(&(name, None, _)) => {
                self.texts.insert(name, value.into());
                None
            }
            Some(&(name, ..)) => {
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
            None if INERT.split(' ').any(|inert| inert == name) => {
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
        let default = || FLAGS.iter().find(|flag| flag.0 == name)?.1;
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

    /// A flag in seconds. One that is not above 0 gives ten years.
    pub fn duration(&self, name: &str) -> Duration {
        self.positive(name).map_or(FOR_EVER, Duration::from_secs).min(FOR_EVER)
    }

    /// A flag that names a file, if it was given and is not empty.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.texts.get(name).filter(|text| !text.is_empty()).map(Path::new)
    }

    /// `-max_len`, within Kraken's limit.
    pub fn max_len(&self) -> Option<usize> {
        let wanted = self.positive("max_len")?;
        if wanted > MAX_INPUT_LEN as u64 {
            warn!("-max_len={wanted} is lowered to the limit, {MAX_INPUT_LEN}");
        }
        Some(wanted.min(MAX_INPUT_LEN as u64) as usize)
    }

    /// `-detect_leaks` and `-malloc_limit_mb`, which by default is the limit on all memory.
    pub fn checks(&self, rss_limit_mb: u64) -> Checks {
        let malloc_limit_mb = self.positive("malloc_limit_mb").unwrap_or(rss_limit_mb);
        Checks { leaks: self.is_on("detect_leaks"), malloc_limit_mb }
    }

    /// A line for each flag that is acted on, and the names of the others.
    pub fn help() -> String {
        let line = |(name, default, meaning): &(&str, Option<i64>, &str)| {
            let flag = format!("-{name}={}", default.map_or("PATH".into(), |number| number.to_string()));
            format!("  {flag:<26}  {meaning}\n")
        };
        format!("{}\nAccepted, with no effect: {INERT}", FLAGS.iter().map(line).collect::<String>())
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
        let (flags, notes) =
            parse("-- -runs=1 a -dict=x=y b -runs=7 -ignore_remaining_args=1 c -runs=9").unwrap();
        assert_eq!((flags.number("runs"), flags.number("timeout")), (7, 1200));
        assert_eq!(flags.path("dict"), Some(Path::new("x=y")));
        assert_eq!(flags.paths, ["a", "b"].map(PathBuf::from));
        assert!(notes.is_empty());
    }

    #[test]
    fn whatever_has_no_effect_is_named() {
        let (flags, notes) = parse("-shrink=1 -turbo=1 -runs --own -timeout=25s").unwrap();
        for (note, part) in notes.iter().zip(["no effect", "'-turbo=1'", "'-runs'", "--own", "read as 25"]) {
            assert!(note.text.contains(part), "{note:?}");
        }
        assert_eq!((notes.len(), flags.number("timeout")), (5, 25));
        assert!(parse("-runs=many").unwrap_err().to_string().contains("-runs needs a whole number"));
    }
}
