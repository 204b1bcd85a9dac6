//! Reads the stacks that Go's runtime and Python print, which have names and lines and no addresses.

pub mod go;
mod python;

use crate::facts::Language;

/// One frame of a traceback.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call<'a> {
    /// The function's name.
    pub function: &'a str,
    /// The path of its source.
    pub file: &'a str,
    /// The line of the call.
    pub line: u32,
    /// For Go, the symbol of the machine code that holds the call, and the distance of the return address from that.
    pub code: Option<(&'a str, u64)>,
    /// Whether it is in the language's standard library.
    pub is_standard: bool,
}

/// A stack, without the frames of the language's own runtime.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Traceback<'a> {
    /// The language whose runtime has printed it.
    pub language: Language,
    /// The innermost comes first.
    pub calls: Vec<Call<'a>>,
}

/// A panic or an exception that has ended the process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Uncaught<'a> {
    /// The kind of finding.
    pub kind: &'static str,
    /// The first line of its message.
    pub message: &'a str,
    /// The type of an exception. A panic has none.
    pub class: &'a str,
    /// Where it begins in the output.
    pub start: usize,
    /// Its stack.
    pub traceback: Traceback<'a>,
}

impl<'a> Uncaught<'a> {
    /// Reads Go's last panic or fatal error in `output`.
    pub(super) fn of_go(output: &'a str) -> Option<Self> {
        go::uncaught(output)
    }

    /// Reads the last exception that Atheris has printed in `output`.
    pub(super) fn of_python(output: &'a str) -> Option<Self> {
        python::uncaught(output)
    }

    /// Whether the stack has run out, so that its innermost frame says nothing.
    pub fn is_overflow(&self) -> bool {
        self.kind == "stack-overflow" || self.class == "RecursionError"
    }
}

impl<'a> Traceback<'a> {
    /// Reads the first stack in `text` that Kraken has had a runtime print, at a hang or after a sanitizer's report.
    pub fn requested(text: &'a str) -> Option<Self> {
        python::requested(text).or_else(|| go::requested(text))
    }
}

/// Whether `line` belongs to the stack that Python prints on request.
pub(super) fn is_requested_line(line: &str) -> bool {
    line == python::STACK_HEADER || line.starts_with("  File \"") || line == "  ...\n"
}

#[cfg(test)]
impl Traceback<'_> {
    /// The calls as words `FUNCTION:LINE`, with a `*` after those of the standard library.
    fn summary(&self) -> String {
        let word = |call: &Call| {
            format!("{}:{}{}", call.function, call.line, if call.is_standard { "*" } else { "" })
        };
        Vec::from_iter(self.calls.iter().map(word)).join(" ")
    }
}
