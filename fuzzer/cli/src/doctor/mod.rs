//! What `kraken doctor` checks, and the result of a check.

pub(crate) mod machine;
mod remedies;
pub(crate) mod target;

/// How serious the result of a check is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grade {
    /// Nothing needs to change.
    Good,
    /// Fuzzing works, but less well than it could.
    Warning,
    /// Fuzzing cannot work.
    Problem,
}

/// The result of one check.
#[derive(Debug)]
pub(crate) struct Diagnosis {
    /// What was checked.
    pub subject: &'static str,
    pub grade: Grade,
    /// What the check found.
    pub fact: String,
    /// What the user can do about it. This is empty if the grade is good.
    pub remedy: String,
}

impl Diagnosis {
    /// A good result, which [`Self::unless`] can lower.
    fn good(subject: &'static str, fact: impl Into<String>) -> Self {
        Self { subject, grade: Grade::Good, fact: fact.into(), remedy: String::new() }
    }

    /// Sets a `grade` and a `remedy` if the condition `applies`. The first condition that applies wins.
    fn unless(self, applies: bool, grade: Grade, remedy: impl Into<String>) -> Self {
        if applies && self.grade == Grade::Good {
            Self { grade, remedy: remedy.into(), ..self }
        } else {
            self
        }
    }

    /// The result of a check that failed with `error`.
    fn problem(subject: &'static str, error: &anyhow::Error, remedy: &str) -> Self {
        Self::good(subject, format!("{error:#}")).unless(true, Grade::Problem, remedy)
    }
}
