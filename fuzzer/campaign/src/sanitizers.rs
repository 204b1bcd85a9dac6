//! The options under which a target's sanitizer runs. A target with none still has UBSan's runtime,
//! which prints the stack of a fatal signal.

use std::ffi::OsString;
use std::process::Command;

/// The user's own options come after these, and so override them.
const DEFAULTS: &str =
    "handle_abort=1:handle_sigill=1:handle_sigtrap=1:print_stacktrace=1:halt_on_error=1:detect_leaks=0";

#[derive(Debug, Clone, Copy)]
pub(crate) enum Reports {
    /// Addresses only, in a form that we can read. Symbolising would make each crash cost a second.
    Raw,
    /// For people.
    Symbolised,
}

pub(crate) fn configure(command: &mut Command, reports: Reports) -> &mut Command {
    let forced = match reports {
        Reports::Raw => "symbolize=0:color=never:log_path=stderr:print_summary=1:stack_trace_format=DEFAULT",
        Reports::Symbolised => "",
    };
    for variable in ["ASAN_OPTIONS", "UBSAN_OPTIONS", "MSAN_OPTIONS"] {
        let users = std::env::var_os(variable).unwrap_or_default();
        command.env(variable, [OsString::from(DEFAULTS), users, forced.into()].join(":".as_ref()));
    }
    command
}
