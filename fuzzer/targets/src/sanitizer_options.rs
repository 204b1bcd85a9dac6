//! Chooses the sanitizers' options for one run of a target.

use std::ffi::{OsStr, OsString};

use crate::facts::BuildFacts;

/// A harness with no sanitizer still has UBSan's runtime, which prints the stack of a fatal signal.
pub const VARIABLES: [&str; 5] =
    ["ASAN_OPTIONS", "UBSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS"];
/// Defaults that each sanitizer reads from its own variable. The user's options come after, and so override them.
const OWN_DEFAULTS: &str = "print_stacktrace=1:halt_on_error=1";
/// Defaults that a runtime reads from several of the variables, of which the last wins.
///
/// ASan finds a use after return by keeping frames on a stack of its own, all of which it scans after each `longjmp` or
/// exception. The size here is OSS-Fuzz's, a sixteenth of the default.
const COMMON_DEFAULTS: &str = "handle_abort=1 handle_sigill=1 handle_sigtrap=1 max_uar_stack_size_log=16";
/// Further defaults for a program, which are AFL++'s.
const PROGRAM_DEFAULTS: &str = "allocator_may_return_null=1 detect_odr_violation=0 detect_stack_use_after_return=0 \
                                check_initialization_order=0";
/// Further defaults for a target from `kraken build`, which are those of OSS-Fuzz's runner.
const OSS_FUZZ_DEFAULTS: &str = "alloc_dealloc_mismatch=0 allocator_may_return_null=1 check_malloc_usable_size=0 \
                                 allocator_release_to_os_interval_ms=500 detect_odr_violation=0 \
                                 detect_stack_use_after_return=1 quarantine_size_mb=10 silence_unsigned_overflow=1";
/// These override the user's, since a report that goes elsewhere or does not end the process is a finding lost.
const REQUIRED: &str = "log_path=stderr:print_summary=1:sleep_before_dying=0";
/// So does this one, but for UBSan, whose reports many projects live with.
const HALT: &str = "halt_on_error=1";
/// Frames as modules and offsets, without the cost of symbolising.
const RAW: &str = "symbolize=0:color=never:stack_trace_format=DEFAULT";
/// The same frames from a sanitizer that symbolises. `crash_report::without_inlined_frames` reads the last part.
const RAW_BUT_SYMBOLISING: &str =
    r#"symbolize=1:color=never:stack_trace_format="    #%n %p  (%m+%o) @%l:%c""#;

/// The form of a sanitizer's reports.
#[derive(Debug, Clone, Copy)]
pub enum ReportStyle {
    /// Addresses only, in a form that we can read. Symbolising would make each crash cost a second, so it is done only
    /// for a target with suppressions, which name functions and files.
    Raw,
    /// For people.
    Symbolised,
    /// For people, and ending in a signal, at which a debugger stops.
    Debugged,
}

/// Returns each of [`VARIABLES`] with its value. `chosen` gives the user's options in a variable.
pub(super) fn options(
    is_program: bool,
    facts: &BuildFacts,
    reports: ReportStyle,
    chosen: impl Fn(&str) -> Vec<OsString>,
) -> [(&'static str, OsString); 5] {
    let all = VARIABLES.into_iter().flat_map(&chosen).collect::<Vec<_>>().join(OsStr::new(":"));
    let all = all.to_string_lossy();
    let is_set =
        |name: &str| all.split([':', ',', ' ', '\n', '\t']).any(|set| set.split('=').next() == Some(name));
    let mut defaults = vec![COMMON_DEFAULTS];
    if facts.is_for_oss_fuzz {
        defaults.push(OSS_FUZZ_DEFAULTS);
    } else if is_program {
        defaults.push(PROGRAM_DEFAULTS);
    }
    // Unlike `detect_leaks=0`, this lets `__AFL_LEAK_CHECK` work.
    if is_program && !is_set("detect_leaks") && !facts.sanitizers.contains("leak") {
        defaults.push("leak_check_at_exit=0");
    }
    // One that the user has set in any variable is left out of all.
    let defaults = defaults.into_iter().flat_map(str::split_whitespace);
    let defaults = defaults.filter(|option| !is_set(option.split('=').next().unwrap_or_default()));
    let defaults = defaults.chain([OWN_DEFAULTS]).collect::<Vec<_>>().join(":");
    // A program's exit status says nothing, so a report must end in a signal.
    let ending = if is_program { "abort_on_error=1" } else { "" };
    let may_suppress =
        facts.has_suppressions || ["suppressions", "include", "include_if_exists"].into_iter().any(is_set);
    let form = match reports {
        ReportStyle::Raw if may_suppress => RAW_BUT_SYMBOLISING,
        ReportStyle::Raw => RAW,
        ReportStyle::Symbolised if may_suppress => "symbolize=1",
        ReportStyle::Symbolised => "",
        // LeakSanitizer cannot work under a debugger.
        ReportStyle::Debugged => "abort_on_error=1:detect_leaks=0",
    };
    VARIABLES.map(|variable| {
        let halt = if variable == "UBSAN_OPTIONS" { "" } else { HALT };
        let last = [REQUIRED, halt, ending, form].map(OsString::from).into();
        (variable, [vec![defaults.clone().into()], chosen(variable), last].concat().join(OsStr::new(":")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_follow_the_kind_of_target_its_build_and_the_user() {
        // Each row has the build, the user's LSAN_OPTIONS, an option, and whether ASAN_OPTIONS has it.
        for (build, user, option, is_there) in [
            ("harness", "", "symbolize=0", true),
            ("harness", "suppressions=rules", "symbolize=1", true),
            ("harness", "print_suppressions=0", "symbolize=1", false),
            ("harness with suppressions", "", "symbolize=1", true),
            ("harness", "", "allocator_may_return_null=1", false),
            ("oss-fuzz harness", "", "allocator_may_return_null=1", true),
            ("program", "", "allocator_may_return_null=1", true),
            ("program", "allocator_may_return_null=0", "allocator_may_return_null=1", false),
            ("program", "", "leak_check_at_exit=0", true),
            ("program", "detect_leaks=1", "leak_check_at_exit=0", false),
            ("leak program", "", "leak_check_at_exit=0", false),
        ] {
            let facts = BuildFacts {
                sanitizers: build.split(' ').map(String::from).collect(),
                is_for_oss_fuzz: build.contains("oss-fuzz"),
                has_suppressions: build.contains("suppressions"),
                ..BuildFacts::default()
            };
            let chosen = |name: &str| Vec::from_iter((name == "LSAN_OPTIONS").then(|| user.into()));
            let [(_, asan), ..] = options(build.contains("program"), &facts, ReportStyle::Raw, chosen);
            assert_eq!(
                asan.to_str().unwrap().split(':').any(|set| set == option),
                is_there,
                "{build}: {option}"
            );
        }
    }
}
