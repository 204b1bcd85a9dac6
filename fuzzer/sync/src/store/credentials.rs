//! Takes the credentials out of the environment, and connects to a bucket with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kraken_os::environment::erase_variable;
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::address::{Service, is_plain};
use super::http::Connector;

/// A variable whose name begins with one of these holds a secret, or leads to one.
const SECRET_PREFIXES: [&str; 13] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_",
    "AWS_SSE_CUSTOMER_KEY",
    "AWS_PROXY_URL",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_BEARER_TOKEN",
    "GOOGLE_PROXY_URL",
];
/// Each of these variables gives credentials for Google Cloud Storage.
const GOOGLE_CREDENTIALS: [&str; 5] = [
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_BEARER_TOKEN",
];
/// The variables that name an S3 server. The first one that is set counts.
const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

type Variables = BTreeMap<String, String>;
/// The variables that [`withdraw_credentials`] has kept.
static VARIABLES: OnceLock<Variables> = OnceLock::new();

/// Where the credentials for a store may come from, beside the environment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Access {
    /// Whether the machine's or the container's metadata service may be asked.
    pub instance_credentials: bool,
}

/// Keeps the stores' variables for later, and removes the secret ones. No target can then inherit them, or read them
/// from `/proc`.
///
/// It must be called before any thread is started.
pub fn withdraw_credentials() -> Result<()> {
    let mut kept = Variables::new();
    for (name, value) in std::env::vars_os() {
        let Some(name) = name.to_str().filter(|name| name.starts_with("AWS_") || name.starts_with("GOOGLE_"))
        else {
            continue;
        };
        // A secret that comes from a file often ends in a line break.
        let value = value.to_string_lossy().trim().to_owned();
        kept.extend((!value.is_empty()).then(|| (name.into(), value)));
        if SECRET_PREFIXES.iter().any(|start| name.starts_with(start)) {
            erase_variable(name)?;
        }
    }
    _ = VARIABLES.set(kept);
    Ok(())
}

/// The variables that [`withdraw_credentials`] has kept, for a process that takes them with [`adopt_credentials`].
pub fn kept_credentials() -> Vec<(String, String)> {
    VARIABLES.get().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Takes the place of [`withdraw_credentials`] in a process that has been handed the `variables`.
pub fn adopt_credentials(variables: Vec<(String, String)>) {
    _ = VARIABLES.set(variables.into_iter().collect());
}

/// A client of a bucket, which can list page by page.
pub(super) trait Bucket: ObjectStore + PaginatedListStore {}
impl<T: ObjectStore + PaginatedListStore> Bucket for T {}

/// Returns the variables that begin with `start` and that a builder of `object_store` knows as settings.
fn settings<K: std::str::FromStr>(variables: &Variables, start: &str) -> impl Iterator<Item = (K, String)> {
    let ours = variables.iter().filter(move |(name, _)| name.starts_with(start));
    ours.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value.clone())))
}

/// Returns whether the first of the variables `names` that is set gives a server without TLS.
fn is_unencrypted(variables: &Variables, names: &[&str]) -> Result<bool> {
    let Some((name, value)) = names.iter().find_map(|name| variables.get_key_value(*name)) else {
        return Ok(false);
    };
    let is_server = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && !value.contains(['@', '?', '#', ' ']) && value.is_ascii()
    };
    let url = Url::parse(value).ok().filter(is_server);
    Ok(url.ok_or_else(|| anyhow!("{name} must be like https://HOST:PORT, with no credentials"))?.scheme()
        == "http")
}

fn check_s3(variables: &Variables, access: Access) -> Result<()> {
    let has = |name: &str| variables.contains_key(name);
    ensure!(
        has("AWS_ACCESS_KEY_ID") == has("AWS_SECRET_ACCESS_KEY"),
        "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set"
    );
    ensure!(
        has("AWS_ACCESS_KEY_ID")
            || has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN")
            || access.instance_credentials,
        "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give \
         --instance-credentials to use this machine's role"
    );
    if let Some(path) = variables.get("AWS_WEB_IDENTITY_TOKEN_FILE").filter(|_| !has("AWS_ACCESS_KEY_ID")) {
        std::fs::File::open(path).context("cannot read AWS_WEB_IDENTITY_TOKEN_FILE")?;
    }
    for (name, value) in variables {
        let is_valid = match &**name {
            "AWS_REGION" | "AWS_DEFAULT_REGION" => is_plain(value),
            "AWS_ACCESS_KEY_ID" | "AWS_SESSION_TOKEN" | "AWS_TOKEN" => {
                value.chars().all(|c| c.is_ascii_graphic())
            }
            _ => true,
        };
        ensure!(is_valid, "{name} has a character that cannot be part of it");
    }
    Ok(())
}

/// Returns the `type` in a file of Google's credentials, if that is one which `object_store` cannot read.
fn unreadable_type(file: &[u8]) -> Option<&'static str> {
    let file: serde_json::Value = serde_json::from_slice(file).ok()?;
    [
        "external_account",
        "external_account_authorized_user",
        "impersonated_service_account",
        "gdch_service_account",
    ]
    .into_iter()
    .find(|name| file["type"] == *name)
}

fn check_google(variables: &Variables, access: Access) -> Result<()> {
    let login = std::env::var_os("HOME")
        .map(|home| Path::new(&home).join(".config/gcloud/application_default_credentials.json"));
    let login = login.filter(|path| path.exists());
    ensure!(
        GOOGLE_CREDENTIALS.iter().any(|name| variables.contains_key(*name))
            || login.is_some()
            || access.instance_credentials,
        "there are no credentials: set GOOGLE_APPLICATION_CREDENTIALS, or give --instance-credentials to use this \
         machine's service account"
    );
    let named = GOOGLE_CREDENTIALS[..3].iter().find_map(|name| variables.get(*name)).map(PathBuf::from);
    let has_other = GOOGLE_CREDENTIALS[3..].iter().any(|name| variables.contains_key(*name));
    let file = named.or(login.filter(|_| !has_other)).and_then(|path| std::fs::read(path).ok());
    if let Some(name) = file.as_deref().and_then(unreadable_type) {
        bail!(
            "Google credentials of the type {name} cannot be read, only those of the types service_account and \
             authorized_user. Use a service account's key, or an access token in GOOGLE_BEARER_TOKEN, or \
             --instance-credentials with no such file"
        );
    }
    Ok(())
}

/// Makes a client for `bucket`, without a request. It fails if there are no credentials, because `object_store` would
/// then ask the metadata service.
pub(super) fn connect(
    service: Service,
    bucket: &str,
    access: Access,
    retry: RetryConfig,
    connector: Connector,
) -> Result<Arc<dyn Bucket>> {
    #[allow(deprecated, reason = "it only lacks post-quantum key exchange, and is far quicker to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let variables = VARIABLES.get_or_init(Variables::new);
    let is_http =
        is_unencrypted(variables, if service == Service::S3 { &ENDPOINTS } else { &["GOOGLE_BASE_URL"] })?;
    // `Client` has its own timeout. A machine that needs no TLS may have no certificates.
    let options = ClientOptions::new()
        .with_timeout_disabled()
        .with_allow_http(is_http)
        .with_no_system_certificates(is_http && !variables.contains_key("AWS_ROLE_ARN"));
    // The builders' errors can quote what they could not parse.
    let unusable = |start| {
        anyhow!(
            "the {start} variables, a file that they name or this machine's TLS certificates cannot be used"
        )
    };
    Ok(if service == Service::S3 {
        check_s3(variables, access)?;
        let builder = AmazonS3Builder::new().with_client_options(options);
        let builder =
            settings(variables, "AWS_").fold(builder, |all, (key, value)| all.with_config(key, value));
        let builder = builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(connector);
        Arc::new(builder.build().map_err(|_| unusable("AWS_"))?)
    } else {
        check_google(variables, access)?;
        let builder = GoogleCloudStorageBuilder::new().with_client_options(options);
        let builder =
            settings(variables, "GOOGLE_").fold(builder, |all, (key, value)| all.with_config(key, value));
        let builder = builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(connector);
        Arc::new(builder.build().map_err(|_| unusable("GOOGLE_"))?)
    })
}
