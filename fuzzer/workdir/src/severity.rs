//! How bad a failure is likely to be, after the published rules of ClusterFuzz and CASR.

use kraken_targets::{FailureKind, crash_report};
use serde::Serialize;

use crate::{Access, Finding, Lateness, Signature};

/// How bad a failure is likely to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A build for users would go on.
    None,
    /// It stops the program, or holds it up.
    Low,
    /// It may give the content of memory away.
    Medium,
    /// It may corrupt memory.
    High,
}

impl Severity {
    /// The word for it, as in JSON.
    pub fn word(self) -> &'static str {
        ["none", "low", "medium", "high"][self as usize]
    }
}

/// What a failure amounts to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Assessment {
    /// See [`Severity`].
    pub severity: Severity,
    /// The number of its weakness in MITRE's Common Weakness Enumeration.
    pub cwe: u32,
    /// What has happened, in words that follow "the target".
    pub deed: &'static str,
}

/// The failures that a word of the sanitizer's kind, or of UBSan's message, names. The first match counts.
const NAMED: [(&str, Severity, u32, &str); 24] = {
    use Severity::{High, Low, Medium, None};
    [
        ("heap-use-after-free", High, 416, "uses memory that has been freed"),
        ("use-after-poison", High, 825, "uses memory that has been marked as unusable"),
        ("double-free", High, 415, "frees memory twice"),
        ("bad-free", High, 590, "frees memory that was never allocated"),
        ("does not point to an object of type", High, 843, "uses an object as one of another type"),
        ("negative-size", High, 131, "passes a negative size"),
        ("param-overlap", Medium, 475, "copies between areas that overlap"),
        ("use-of-uninitialized", Medium, 457, "uses a value that was never set"),
        ("out of bounds", Medium, 129, "uses an index beyond an array's bounds"),
        ("insufficient space", Medium, 119, "uses an object that does not fit in its memory"),
        ("incorrect function type", Medium, 843, "calls a function as one of another type"),
        ("variable length array", Medium, 1284, "makes an array whose length is not positive"),
        ("dealloc-mismatch", Low, 762, "frees memory with the wrong function"),
        ("type-mismatch", Low, 762, "frees memory as that of another type"),
        ("allocation-size", Low, 789, "asks for too much memory at once"),
        ("alloc-overflow", Low, 789, "asks for too much memory at once"),
        ("data-race", Low, 362, "has a data race"),
        ("lock-order", Low, 833, "takes locks in an order that can deadlock"),
        ("null pointer of type", Low, 476, "uses a null pointer"),
        ("division by zero", Low, 369, "divides by zero"),
        ("division of", Low, 190, "makes a division that overflows"),
        ("integer overflow", None, 190, "overflows an integer"),
        ("negation of", None, 190, "overflows an integer"),
        ("shift", None, 1335, "makes a shift whose result is undefined"),
    ]
};

impl Signature {
    /// What it amounts to.
    pub fn assessment(&self) -> Assessment {
        use FailureKind as Kind;
        use Severity::{High, Low, Medium, None};
        let text = if self.kind == Kind::UndefinedBehavior { &self.message } else { self.kind.word() };
        let named = NAMED.iter().find(|(words, ..)| text.contains(words));
        let is_write = self.access == Some(Access::Write);
        let is_wild = matches!(self.kind, Kind::Sigsegv | Kind::Sigbus);
        let (severity, cwe, deed) = match (&self.kind, named) {
            (_, Some(&(_, severity, cwe, deed))) => (severity, cwe, deed),
            _ if self.lateness == Lateness::Surely => (High, 787, "has written over its heap or its stack"),
            _ if text.starts_with("stack-use-after") => {
                (if is_write { High } else { Medium }, 825, "uses a local variable whose life has ended")
            }
            _ if is_wild && self.is_near_null => (Low, 476, "uses a null pointer"),
            _ if is_wild || self.kind.is_checked_access() => match self.access {
                Some(Access::Write) => (High, 787, "writes out of bounds"),
                Some(Access::Call) => (High, 822, "calls through a wild pointer"),
                Some(Access::Read) => (Medium, 125, "reads out of bounds"),
                Option::None => (Medium, 119, "uses memory that is not its own"),
            },
            (Kind::Timeout, _) => (Low, 400, "runs past its time limit"),
            (Kind::OutOfMemory, _) => (Low, 770, "passes its memory limit"),
            (Kind::StackOverflow, _) => (Low, 674, "runs out of stack"),
            (Kind::Sigfpe, _) => (Low, 369, "divides by zero, or makes a division that overflows"),
            _ if crash_report::is_assertion(&self.message) => (Low, 617, "fails an assertion"),
            (Kind::TestFailure, _) => (Low, 617, "fails its test"),
            (Kind::Panic, _) => (Low, 248, "panics"),
            _ if self.kind == Kind::Exception || !self.class.is_empty() => {
                (Low, 248, "throws an exception that nothing catches")
            }
            (Kind::Sigabrt, _) => (Low, 617, "aborts"),
            (Kind::Leak, _) => (None, 401, "leaks memory"),
            (Kind::Exit, _) => (None, 705, "ends its process"),
            (Kind::UndefinedBehavior, _) => (None, 758, "does something whose result is undefined"),
            _ => (Low, 703, "crashes"),
        };
        Assessment { severity, cwe, deed }
    }
}

impl Finding {
    /// The most severe of its signatures. One that is gone counts only if all are.
    pub fn worst(&self) -> &Signature {
        let worst = self
            .signatures
            .iter()
            .rev()
            .max_by_key(|kept| (!kept.is_gone, kept.signature.assessment().severity));
        worst.map_or(self.signature(), |kept| &kept.signature)
    }

    /// The severity of that.
    pub fn severity(&self) -> Severity {
        self.worst().assessment().severity
    }

    /// Its severity, and `READ`, `WRITE` or `CALL` if that is known.
    pub fn severity_in_words(&self) -> String {
        let access = self.worst().access.map_or("", |access| [" READ", " WRITE", " CALL"][access as usize]);
        format!("{}{access}", self.severity().word())
    }

    /// Puts the open ones of `findings` first, and among those the most severe.
    pub fn sort_by_urgency(findings: &mut [Self]) {
        findings.sort_by_cached_key(|finding| {
            std::cmp::Reverse((finding.record.state.is_open(), finding.severity()))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_judged_by_its_kind_its_access_and_its_address() {
        for (example, expected) in [
            ("heap-buffer-overflow write", "high 787"),
            ("global-buffer-overflow read", "medium 125"),
            ("stack-buffer-underflow write", "high 787"),
            ("heap-use-after-free read", "high 416"),
            ("stack-use-after-return read", "medium 825"),
            ("double-free", "high 415"),
            ("calloc-overflow", "low 789"),
            ("sigsegv write", "high 787"),
            ("sigsegv write null", "low 476"),
            ("sigsegv", "medium 119"),
            ("exit surely", "high 787"),
            ("sigabrt surely", "high 787"),
            ("sigabrt says=Assertion~`shift'~failed", "low 617"),
            ("sigabrt class=std::out_of_range", "low 248"),
            ("panic says=index~out~of~bounds", "low 248"),
            ("undefined-behavior says=index~9~out~of~bounds", "medium 129"),
            ("undefined-behavior says=signed~integer~overflow", "none 190"),
            ("use-of-uninitialized-value", "medium 457"),
            ("stack-overflow", "low 674"),
            ("timeout", "low 400"),
            ("leak", "none 401"),
        ] {
            let Assessment { severity, cwe, .. } = Signature::example(example).assessment();
            assert_eq!(format!("{} {cwe}", severity.word()), expected, "{example}");
        }
    }
}
