//! A store's URL.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use kraken_targets::inputs::corpus::name_of;
use url::Url;

use crate::format::names::TARGET_PREFIX;

const URL_HINT: &str = "give s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or file:///FOLDER";

/// The kind of server that holds a bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// Amazon S3, or a server with the same API.
    S3,
    /// Google Cloud Storage.
    Google,
}

/// Where a store is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// A folder, by its absolute path.
    Folder(PathBuf),
    /// A bucket, or a part of one.
    Bucket {
        /// The kind of server.
        service: Service,
        /// The name of the bucket.
        bucket: String,
        /// How the names in the store begin. It is empty, or ends in a slash.
        prefix: String,
    },
}

/// Returns whether `name` is one segment of a path that needs no escaping in a URL or in XML.
pub(super) fn is_plain(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Address {
    /// Parses a command-line argument if it is a URL, and returns `None` if it is a path.
    pub fn of(word: &Path) -> Result<Option<Self>> {
        let text = String::from_utf8_lossy(word.as_os_str().as_bytes());
        let is_scheme =
            |scheme: &str| !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric());
        text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).map(|_| Self::parse(&text)).transpose()
    }

    /// The store of the target called `name`, inside the store of its project.
    pub fn of_target(&self, name: &str) -> Self {
        let plain: String = name.chars().map(|c| if is_plain(&format!("_{c}")) { c } else { '_' }).collect();
        let hash = if plain == name { String::new() } else { format!("-{}", &name_of(name.as_bytes())[..8]) };
        let folder = format!("{TARGET_PREFIX}{plain}{hash}");
        match self.clone() {
            Self::Folder(path) => Self::Folder(path.join(folder)),
            Self::Bucket { service, bucket, prefix } => {
                Self::Bucket { service, bucket, prefix: format!("{prefix}{folder}/") }
            }
        }
    }

    /// Parses a URL. No error repeats `text`, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) =
            text.split_once("://").ok_or_else(|| anyhow!("a store is named by a URL: {URL_HINT}"))?;
        let service = match &*scheme.to_ascii_lowercase() {
            "s3" => Service::S3,
            "gs" => Service::Google,
            "file" => {
                ensure!(!rest.contains(['?', '#']), "in a file:// URL, write ? as %3F and # as %23");
                let path = Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                let path =
                    path.ok_or_else(|| anyhow!("a file:// URL has an absolute path: file:///FOLDER"))?;
                return Ok(Self::Folder(path.components().collect()));
            }
            _ => bail!("that kind of store is not known: {URL_HINT}. AWS_ENDPOINT_URL names an S3 server"),
        };
        ensure!(!rest.contains('@'), "a store's URL takes no credentials: they come from the environment");
        let rest = rest.trim_end_matches('/');
        ensure!(
            rest.split('/').all(is_plain),
            "a store's bucket, and each part of its prefix, is made of letters, digits and . _ -"
        );
        let (bucket, prefix) = rest
            .split_once('/')
            .map_or((rest, String::new()), |(bucket, prefix)| (bucket, format!("{prefix}/")));
        Ok(Self::Bucket { service, bucket: bucket.into(), prefix })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(out, "{}", Url::from_file_path(path).map_err(|()| fmt::Error)?),
            Self::Bucket { service, bucket, prefix } => {
                let scheme = if *service == Service::S3 { "s3" } else { "gs" };
                write!(out, "{}", format!("{scheme}://{bucket}/{prefix}").trim_end_matches('/'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_has_one_spelling() {
        for (text, spelling) in [
            ("S3://bucket/a/b//", "s3://bucket/a/b"),
            ("gs://bucket/", "gs://bucket"),
            ("file:///mnt//a b/./c/", "file:///mnt/a%20b/c"),
            ("file://localhost/mnt/a%20b", "file:///mnt/a%20b"),
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), spelling);
        }
        assert_eq!(Address::of(Path::new("./s3://bucket")).unwrap(), None);
    }

    #[test]
    fn a_bad_url_is_refused_and_not_repeated() {
        for text in [
            "s3://",
            "s3://a/../secret",
            "s3://key:secret@b",
            "s3://b?secret",
            "https://secret",
            "file://secret/a",
        ] {
            assert!(!Address::parse(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
