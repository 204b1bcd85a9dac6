//! The kind of a failure, with which its finding's id begins.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($variant:ident $word:literal,)*) => {
        /// A kind is stored and shown as a word that is safe in a file name, such as `timeout`.
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum FailureKind {
            $(#[doc = concat!("`", $word, "`.")] $variant,)*
            /// Another signal, or a sanitizer's own word such as `heap-buffer-overflow`.
            Other(String),
        }

        impl FailureKind {
            /// Its word.
            pub fn word(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Other(word) => word,
                }
            }
        }

        impl From<String> for FailureKind {
            fn from(word: String) -> Self {
                match &*word {
                    $($word => Self::$variant,)*
                    _ => Self::Other(word),
                }
            }
        }
    };
}

kinds! {
    Timeout "timeout",
    OutOfMemory "out-of-memory",
    StackOverflow "stack-overflow",
    Leak "leak",
    Panic "panic",
    FatalError "fatal-error",
    Exception "exception",
    TestFailure "test-failure",
    Exit "exit",
    UndefinedBehavior "undefined-behavior",
    Sigabrt "sigabrt",
    Sigbus "sigbus",
    Sigfpe "sigfpe",
    Sigill "sigill",
    Sigsegv "sigsegv",
    Sigtrap "sigtrap",
}

impl FailureKind {
    /// Whether the target was stopped at a limit, wherever it happened to be. A loop that allocates may meet either first.
    pub fn is_over_limit(&self) -> bool {
        matches!(self, Self::Timeout | Self::OutOfMemory)
    }

    /// Whether only a signal tells of it, and no sanitizer's check.
    pub fn is_signal(&self) -> bool {
        self.word().starts_with("sig")
    }

    /// Whether the target itself has chosen to fail.
    pub fn is_deliberate(&self) -> bool {
        use FailureKind::{Exception, Exit, Panic, Sigabrt, Sigill, Sigtrap, TestFailure};
        matches!(self, Exception | Exit | Panic | Sigabrt | Sigill | Sigtrap | TestFailure)
    }

    /// Whether it is one of ThreadSanitizer's races, which have two stacks.
    pub fn is_race(&self) -> bool {
        self.word().starts_with("data-race")
    }

    /// Whether it is one of ASan's reports of memory that is used outside its bounds or its life.
    pub fn is_checked_access(&self) -> bool {
        let parts = ["-overflow", "-underflow", "use-after-", "-free", "negative-size", "unknown-crash"];
        matches!(self, Self::Other(word) if parts.iter().any(|part| word.contains(part)))
    }
}

impl Default for FailureKind {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl From<FailureKind> for String {
    fn from(kind: FailureKind) -> Self {
        kind.word().into()
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.word())
    }
}
