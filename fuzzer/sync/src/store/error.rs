//! Why a store did not do as it was asked.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};

use super::http::Denial;

#[derive(Debug, Clone)]
pub enum StoreError {
    /// There is no such object.
    Missing,
    /// Asking again will not help.
    Refused(String),
    /// Asking later may.
    Unavailable(String),
    /// The campaign is ending.
    Interrupted,
}

impl fmt::Display for StoreError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Missing => "it is not there",
            Self::Refused(reason) | Self::Unavailable(reason) => reason,
            Self::Interrupted => "it was interrupted",
        })
    }
}

impl Error for StoreError {}

impl StoreError {
    fn of_io(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Missing,
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory => {
                Self::Refused(error.to_string())
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::of_io(&error)
    }
}

/// Only the first cause is kept. The others hold URLs, which can be signed.
impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &(dyn Error + 'static)), |&cause| cause.source());
        let first = causes.last().unwrap_or(&error);
        match (first.downcast_ref::<Denial>(), first.downcast_ref::<io::Error>()) {
            (Some(Denial { status: 404, code }), _) if code != "NoSuchBucket" => Self::Missing,
            (Some(denial), _) if denial.may_pass() => Self::Unavailable(denial.to_string()),
            (Some(denial), _) => Self::Refused(denial.to_string()),
            (_, Some(error)) => Self::of_io(error),
            _ => Self::Unavailable(first.to_string()),
        }
    }
}
