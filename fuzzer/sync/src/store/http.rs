//! Filters a server's responses before `object_store` sees them: it strips errors of anything secret, and replaces
//! odd names in listings.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use super::address::is_plain;
use super::counters::Counters;

/// The replacement for an odd name, for which `object_store` would reject a whole page of a listing.
const ODD_NAME: &str = "an-object-with-an-odd-name";

/// All that is kept of a server's error. The rest of the response can repeat the credentials.
#[derive(Debug)]
pub(super) struct ErrorResponse {
    /// The HTTP status.
    pub status: u16,
    /// The server's code for the error, such as `NoSuchBucket`.
    pub code: String,
}

impl ErrorResponse {
    /// Returns whether the same request may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 409 | 500..)
            || self.is_throttling()
            || matches!(&*self.code, "RequestTimeout" | "IDPCommunicationError")
    }

    /// STS and some other services throttle with the status 400.
    fn is_throttling(&self) -> bool {
        self.status == 429
            || self.code.contains("Throttl")
            || matches!(&*self.code, "SlowDown" | "RequestLimitExceeded" | "TooManyRequestsException")
    }
}

impl fmt::Display for ErrorResponse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let meaning = match (self.status, &*self.code) {
            _ if self.is_throttling() => "it is throttling requests",
            (_, "NoSuchBucket") => "there is no such bucket",
            (_, "RequestTimeTooSkewed") => "this machine's clock is too far off to sign a request",
            (300..=399, _) | (_, "AuthorizationHeaderMalformed") => {
                "the bucket is in another region: set AWS_REGION"
            }
            (_, "AccessDenied") => "the credentials do not allow this",
            (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => "the credentials are refused",

            (500.., _) => "the server has failed",
            _ => "the server refuses the request",
        };
        write!(out, "{meaning} ({})", format!("HTTP {} {}", self.status, self.code).trim_end())
    }
}

impl std::error::Error for ErrorResponse {}

/// Makes HTTP clients whose responses are filtered.
#[derive(Debug)]
pub(super) struct Connector(pub Arc<Counters>);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(ResponseFilter { client, counters: Arc::clone(&self.0) }))
    }
}

#[derive(Debug)]
struct ResponseFilter {
    client: HttpClient,
    counters: Arc<Counters>,
}

#[async_trait]
impl HttpService for ResponseFilter {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let response = self.client.execute(request).await?;
        let status = response.status();
        if status.is_success() && !is_listing {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        if !status.is_success() {
            let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
            let code = code.map(|(code, _)| code).filter(|code| code.len() <= 64 && is_plain(code));
            let error = ErrorResponse { status: status.as_u16(), code: code.unwrap_or_default().into() };
            // `object_store` retries an error of the kind `Request`.
            let kind = if error.is_transient() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
            return Err(HttpError::new(kind, error));
        }
        self.counters.bytes_received.fetch_add(body.len() as u64, Relaxed);
        let date =
            head.headers.get("date").and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        date.into_iter().for_each(|date| self.counters.set_store_time(date));
        Ok(HttpResponse::from_parts(
            head,
            replace_odd_names(&replace_odd_names(&text, "Key"), "Prefix").into(),
        ))
    }
}

/// Returns the XML of `listing`, with [`ODD_NAME`] in each `element` that holds no plain path.
fn replace_odd_names(listing: &str, element: &str) -> String {
    let open = format!("<{element}>");
    let close = format!("</{element}>");
    let replace = |part: &str| match part.split_once(&close) {
        Some((name, rest)) if !name.strip_suffix('/').unwrap_or(name).split('/').all(is_plain) => {
            format!("{ODD_NAME}{close}{rest}")
        }
        _ => part.into(),
    };
    listing.split(&open).map(replace).collect::<Vec<_>>().join(&open)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_is_transient_whatever_its_status() {
        for (status, code, expected) in [
            (400, "Throttling", true),
            (400, "ThrottlingException", true),
            (400, "RequestLimitExceeded", true),
            (400, "IDPCommunicationError", true),
            (503, "SlowDown", true),
            (400, "InvalidIdentityToken", false),
            (403, "AccessDenied", false),
        ] {
            assert_eq!(ErrorResponse { status, code: code.into() }.is_transient(), expected, "{code}");
        }
    }

    #[test]
    fn names_that_are_no_plain_paths_are_replaced() {
        let listing =
            |names: [&str; 4]| names.map(|name| format!("<Key>{name}</Key><Size>1</Size>")).concat();
        assert_eq!(
            replace_odd_names(&listing(["a/../b", "a/b.c", "a//b", "a/&#x1b;"]), "Key"),
            listing([ODD_NAME, "a/b.c", ODD_NAME, ODD_NAME])
        );
    }
}
