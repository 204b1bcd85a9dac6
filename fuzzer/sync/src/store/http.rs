//! Stands between `object_store` and a server's answers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use super::Gauges;
use super::address::is_plain;

/// Takes the place of a name that `object_store` would refuse, and a whole page of a listing with it.
const ODD_NAME: &str = "an-object-with-an-odd-name";

/// All that is kept of a server's refusal. The rest can repeat the credentials.
#[derive(Debug)]
pub(super) struct Denial {
    pub status: u16,
    /// Such as `NoSuchBucket`.
    pub code: String,
}

impl Denial {
    pub(super) fn may_pass(&self) -> bool {
        matches!(self.status, 408 | 409 | 429 | 500..) || self.code == "RequestTimeout"
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let meaning = match (self.status, &*self.code) {
            (_, "NoSuchBucket") => "there is no such bucket",
            (_, "RequestTimeTooSkewed") => "this machine's clock is too far off to sign a request",
            (300..=399, _) | (_, "AuthorizationHeaderMalformed") => {
                "the bucket is in another region: set AWS_REGION"
            }
            (_, "AccessDenied") => "the credentials do not allow this",
            (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => "the credentials are refused",
            (429, _) | (_, "SlowDown") => "it is throttling requests",
            (500.., _) => "the server has failed",
            _ => "the server refuses the request",
        };
        write!(out, "{meaning} ({})", format!("HTTP {} {}", self.status, self.code).trim_end())
    }
}

impl std::error::Error for Denial {}

#[derive(Debug)]
pub(super) struct Connector(pub Arc<Gauges>);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Filter(ReqwestConnector::default().connect(options)?, Arc::clone(&self.0))))
    }
}

#[derive(Debug)]
struct Filter(HttpClient, Arc<Gauges>);

#[async_trait]
impl HttpService for Filter {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let response = self.0.execute(request).await?;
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
            let denial = Denial { status: status.as_u16(), code: code.unwrap_or_default().into() };
            // The first kind is tried again.
            let kind = if denial.may_pass() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
            return Err(HttpError::new(kind, denial));
        }
        self.1.bytes_received.fetch_add(body.len() as u64, Relaxed);
        let date =
            head.headers.get("date").and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        date.into_iter().for_each(|date| self.1.set_clock(date));
        Ok(HttpResponse::from_parts(head, tamed(&tamed(&text, "Key"), "Prefix").into()))
    }
}

/// `listing`, with only plain names in each `element`.
fn tamed(listing: &str, element: &str) -> String {
    let (open, close) = (format!("<{element}>"), format!("</{element}>"));
    let tame = |part: &str| match part.split_once(&close) {
        Some((name, rest)) if !name.strip_suffix('/').unwrap_or(name).split('/').all(is_plain) => {
            format!("{ODD_NAME}{close}{rest}")
        }
        _ => part.into(),
    };
    listing.split(&open).map(tame).collect::<Vec<_>>().join(&open)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_no_plain_paths_are_replaced() {
        let listing =
            |names: [&str; 4]| names.map(|name| format!("<Key>{name}</Key><Size>1</Size>")).concat();
        assert_eq!(
            tamed(&listing(["a/../b", "a/b.c", "a//b", "a/&#x1b;"]), "Key"),
            listing([ODD_NAME, "a/b.c", ODD_NAME, ODD_NAME])
        );
    }
}
