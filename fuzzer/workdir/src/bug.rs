//! What identifies a bug in a finding: its kind, its id and its stack.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One frame of a stack. A field that is not known is empty or 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// The function's demangled name.
    pub function: String,
    /// Its source file.
    pub file: String,
    /// The line in that file.
    pub line: u32,
}

impl Frame {
    /// `FILE:LINE`, as far as that is known.
    pub fn place(&self) -> Option<String> {
        match (self.file.as_str(), self.line) {
            ("", _) => None,
            (file, 0) => Some(file.into()),
            (file, line) => Some(format!("{file}:{line}")),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.function)?;
        self.place().map_or(Ok(()), |place| write!(out, " at {place}"))
    }
}

/// The bug that a failure belongs to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bug {
    /// The kind of failure, such as `heap-buffer-overflow` or `timeout`. It is safe in a file name.
    pub kind: String,
    /// The kind, and a hash of where in the code the failure happened.
    pub id: String,
    /// One line of what the target printed.
    pub message: String,
    /// The target's own frames, from the one that failed outwards.
    pub frames: Vec<Frame>,
    /// How many of those frames its id depends on.
    pub id_frames: usize,
}
