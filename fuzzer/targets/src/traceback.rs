//! The stacks that a language's runtime prints, which have names and lines and no addresses.

use crate::FailureKind;
use crate::languages::Profile;

/// One frame of a traceback.
#[derive(Debug, Clone)]
pub struct Call<'a> {
    /// The function's name.
    pub function: &'a str,
    /// The path of its source.
    pub file: &'a str,
    /// The line of the call.
    pub line: u32,
    /// The symbol of the machine code that holds the call, if there is any, and the distance of the return address from that.
    pub code: Option<(&'a str, u64)>,
    /// Whether it is in the language's standard library.
    pub is_standard: bool,
    /// Whether its name shows it to be the harness.
    pub is_harness: bool,
}

/// A stack, without the frames of the language's own runtime.
#[derive(Debug, Clone)]
pub struct Traceback<'a> {
    /// The language whose runtime has printed it.
    pub language: &'static Profile,
    /// Whether it lists the native frames too, and not only what has called them.
    pub has_native_frames: bool,
    /// The innermost comes first.
    pub calls: Vec<Call<'a>>,
}

/// A panic or an exception that has ended the process.
#[derive(Debug, Clone)]
pub struct Uncaught<'a> {
    /// The kind of finding.
    pub kind: FailureKind,
    /// The first line of its message.
    pub message: &'a str,
    /// The type of an exception. A panic has none.
    pub class: &'a str,
    /// Whether the stack has run out, so that its innermost frame says nothing.
    pub is_overflow: bool,
    /// Where it begins in the output.
    pub start: usize,
    /// Its stack.
    pub traceback: Traceback<'a>,
}

#[cfg(test)]
impl Traceback<'_> {
    /// The calls as words `FUNCTION:LINE`, with a `*` after those of the standard library.
    pub(crate) fn summary(&self) -> String {
        let word = |call: &Call| {
            format!("{}:{}{}", call.function, call.line, if call.is_standard { "*" } else { "" })
        };
        Vec::from_iter(self.calls.iter().map(word)).join(" ")
    }
}
