//! Why a store did not do as it was asked.

use std::error::Error;
use std::io::{self, ErrorKind};

use super::http::ErrorResponse;

/// The failure of a call to a store. Its text holds no credentials.
#[derive(Debug, Clone, derive_more::Display)]
pub enum StoreError {
    /// There is no such object.
    #[display("it is not there")]
    Missing,
    /// The store refuses the request, and asking again is unlikely to help.
    Refused(String),
    /// The store is down, slow or throttling, and asking later may help.
    Unavailable(String),
    /// The call was abandoned, because the campaign or the command is ending.
    #[display("it was interrupted")]
    Interrupted,
}

impl Error for StoreError {}

impl From<&io::Error> for StoreError {
    fn from(error: &io::Error) -> Self {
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
        (&error).into()
    }
}

/// Only the root cause is kept. The errors around it hold URLs, which can be signed.
impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &(dyn Error + 'static)), |&cause| cause.source());
        let root = causes.last().unwrap_or(&error);
        match (root.downcast_ref::<ErrorResponse>(), root.downcast_ref::<io::Error>()) {
            (Some(ErrorResponse { status: 404, code }), _) if code != "NoSuchBucket" => Self::Missing,
            (Some(response), _) if response.is_transient() => Self::Unavailable(response.to_string()),
            (Some(response), _) => Self::Refused(response.to_string()),
            (_, Some(error)) => error.into(),
            _ => Self::Unavailable(root.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(cause: impl Error + Send + Sync + 'static) -> String {
        format!(
            "{:?}",
            StoreError::from(object_store::Error::Generic { store: "S3", source: Box::new(cause) })
        )
    }

    #[test]
    fn an_error_is_classified_by_whether_asking_again_may_help() {
        for (status, code, expected) in [
            (404, "NoSuchKey", "Missing"),
            (404, "NoSuchBucket", "Refused"),
            (403, "AccessDenied", "Refused"),
            (413, "", "Refused"),
            (400, "RequestTimeout", "Unavailable"),
            (429, "", "Unavailable"),
            (503, "SlowDown", "Unavailable"),
        ] {
            assert!(
                classify(ErrorResponse { status, code: code.into() }).starts_with(expected),
                "{status} {code}"
            );
        }
        for (kind, expected) in [
            (ErrorKind::NotFound, "Missing"),
            (ErrorKind::PermissionDenied, "Refused"),
            (ErrorKind::ConnectionRefused, "Unavailable"),
            (ErrorKind::StorageFull, "Unavailable"),
        ] {
            assert!(classify(io::Error::from(kind)).starts_with(expected), "{kind}");
        }
    }
}
