//! Writes the few lines of C that tell a target what it was made from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// C that defines the string `name` in this `section`, whatever bytes its `value` has. The linker keeps it. It is weak,
/// since cgo compiles a preamble twice.
pub(crate) fn definition(section: &str, name: &str, value: impl AsRef<OsStr>) -> String {
    let escaped = String::from_iter(value.as_ref().as_bytes().iter().map(|byte| format!("\\{byte:03o}")));
    format!("__attribute__((weak, used, retain, section(\"{section}\"))) char {name}[] = \"{escaped}\";\n")
}
