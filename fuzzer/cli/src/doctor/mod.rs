//! What `kraken doctor` checks.

pub(crate) mod machine;
mod remedies;
pub(crate) mod target;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grade {
    Good,
    /// Fuzzing works, but less well than it could.
    Warning,
    /// Fuzzing cannot work.
    Problem,
}

/// The result of one check.
#[derive(Debug)]
pub(crate) struct Diagnosis {
    pub subject: &'static str,
    pub grade: Grade,
    pub fact: String,
    /// Empty if it is good.
    pub remedy: String,
}

impl Diagnosis {
    fn good(subject: &'static str, fact: impl Into<String>) -> Self {
        Self { subject, grade: Grade::Good, fact: fact.into(), remedy: String::new() }
    }

    /// This with a `grade` and a `remedy` if it `applies`, unless it has them already.
    fn unless(self, applies: bool, grade: Grade, remedy: impl Into<String>) -> Self {
        if applies && self.grade == Grade::Good {
            Self { grade, remedy: remedy.into(), ..self }
        } else {
            self
        }
    }

    fn problem(subject: &'static str, error: &anyhow::Error, remedy: &str) -> Self {
        Self::good(subject, format!("{error:#}")).unless(true, Grade::Problem, remedy)
    }
}
