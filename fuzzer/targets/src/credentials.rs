//! Decides which variables look like credentials. A target gets those only if the user names them, and they are never
//! written.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use kraken_os::environment::erased_variables;
use regex_lite::Regex;

use crate::sanitizer_options;

/// These say where programs and libraries are, whatever the names of the folders are like.
const PLACES: [&str; 8] =
    ["PATH", "HOME", "PWD", "OLDPWD", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"];
/// A word of at least this many letters and digits that keeps changing between the two is taken to be random.
const MIN_RANDOM_LEN: usize = 16;
const MIN_RANDOM_CHANGES: usize = 4;

/// The tokens of well-known services begin with these.
const KNOWN_STARTS: &str =
    "gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k[-_]|AKIA|ASIA|AIza|eyJ|hf_|npm_|pypi-";

fn is_random(word: &str) -> bool {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = word.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    word.len() >= MIN_RANDOM_LEN && changes >= MIN_RANDOM_CHANGES
}

/// Whether a variable's name or its value suggests a secret. It errs on the side of yes.
pub fn looks_like_credential(name: &str, value: &str) -> bool {
    const WORDS: &str =
        "token|secret|pass|pwd|key|cred|auth|private|cookie|session|cert|signature|bearer|webhook|licen[cs]e";
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("(?i){WORDS}|(^|_)(pat|pw|pin|psk|sas|dsn|jwt|otp|salt)(_|$)|pw$"))
            .expect("the pattern is valid")
    });
    static VALUES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = format!(
            r#"^({KNOWN_STARTS})|-----BEGIN|://[^/\s]*@|(?i:(({WORDS})\w*|\bsig)["']?\s*[=:]|^(bearer|basic) |-[\w-]*({WORDS})[\w-]*\s|(^|\s)(-u|--user)\s*\S+:)"#
        );
        Regex::new(&pattern).expect("the pattern is valid")
    });
    /// These parts of names only look like the words.
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            "(?i)keyboard|authors?(_|$)|tokeniz|max_tokens|ca_certs?|ssl_cert_(file|dir)|passenv|pkg_license",
        )
        .expect("the pattern is valid")
    });
    let is_revision = ["SHA", "COMMIT", "REVISION"].iter().any(|end| name.ends_with(end));
    let is_path =
        || value.split(':').any(|part| part.starts_with('/') && part.len() > 1 && Path::new(part).exists());
    !PLACES.contains(&name)
        && !sanitizer_options::VARIABLES.contains(&name)
        && !["", "true", "false"].contains(&value)
        && (NAMES.is_match(&HARMLESS.replace_all(name, "_"))
            || VALUES.is_match(value)
            || value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random) && !is_revision && !is_path())
}

/// Whether a file's `path` or its `content` suggests a secret. It errs on the side of yes.
pub fn file_looks_like_credential(path: &Path, content: &[u8]) -> bool {
    static PATHS: LazyLock<Regex> = LazyLock::new(|| {
        let endings = "env|key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|tfstate|tfvars|ovpn";
        let words = "secret|credential|passw|htpasswd|netrc|kubeconfig|private.?key|api.?key";
        Regex::new(&format!(
            r"(?i)\.({endings})$|{words}|(^|/)(id_[a-z0-9]*(sa|25519)|(.*[._-])?token(\.txt)?)$"
        ))
        .expect("the pattern is valid")
    });
    static CONTENTS: LazyLock<Regex> = LazyLock::new(|| {
        let names =
            r"secret|passw(or)?d|passphrase|(api|access|private|secret).?key|(auth|access|api|_).?token";
        let setting = format!(r#"(?i:({names}|\btoken["']|^\s*token)\w*["']?\s*[=:>]\s*["']?[^\s"'<]{{6}})"#);
        let pattern = format!(
            r"(?m)PRIVATE KEY|\b({KNOWN_STARTS})[\w-]{{16}}|://[^/\s:]*:[^/\s]+@|Bearer \S{{16}}|{setting}"
        );
        Regex::new(&pattern).expect("the pattern is valid")
    });
    // Without its zeros, text in UTF-16 reads as ASCII.
    PATHS.is_match(&path.to_string_lossy())
        || CONTENTS.is_match(&String::from_utf8_lossy(content).replace('\0', ""))
}

/// The variables of this process that a target inherits.
pub fn inherited() -> &'static [(OsString, OsString)] {
    static INHERITED: LazyLock<Vec<(OsString, OsString)>> = LazyLock::new(|| {
        let is_plain = |(name, value): &(OsString, OsString)| {
            !looks_like_credential(&name.to_string_lossy(), &value.to_string_lossy())
        };
        std::env::vars_os().filter(is_plain).collect()
    });
    &INHERITED
}

/// The names of the other variables, with those that have been erased from the environment.
pub fn withheld() -> BTreeSet<String> {
    let names = std::env::vars_os().map(|(name, _)| name);
    let others = names.filter(|name| inherited().iter().all(|(given, _)| given != name));
    others.map(|name| name.to_string_lossy().into()).chain(erased_variables().into_keys()).collect()
}

/// Those of `variables` that look like credentials.
pub fn among(variables: &[(String, String)]) -> Vec<(String, String)> {
    variables.iter().filter(|(name, value)| looks_like_credential(name, value)).cloned().collect()
}

/// The variable `name` with its value, withheld or not.
pub fn look_up(name: &str) -> Option<(String, String)> {
    Some((name.into(), std::env::var(name).ok().or_else(|| erased_variables().remove(name))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_judged_by_its_name_and_by_its_content() {
        let token = format!("x = ghp_{}", "a1".repeat(18));
        for (path, content, expected) in [
            ("tests/a.json", r#"{"key": "value", "tokens": 3}"#, false),
            ("tests/tokens.txt", "if else", false),
            ("deploy/id_ed25519", "", true),
            ("Prod.ENV", "", true),
            ("a.pem", "-----BEGIN EC PRIVATE KEY-----", true),
            ("a.txt", &token, true),
            ("a.yml", "db:\r\n  Password: hunter22", true),
            ("a.ini", "url = postgres://me:pw@host/db", true),
            ("a.xml", "<\0a\0p\0i\0K\0e\0y\0>\0a\0b\0c\0d\0e\0f\0", true),
        ] {
            assert_eq!(file_looks_like_credential(path.as_ref(), content.as_bytes()), expected, "{path}");
        }
    }

    #[test]
    fn a_credential_is_known_by_its_name_or_by_its_value() {
        for (name, value, expected) in [
            ("STRICT", "1", false),
            ("PARSER_MODE", "lenient", false),
            ("LD_LIBRARY_PATH", "/opt/x86_64-linux-gnu/lib64:/usr/lib", false),
            ("ASAN_OPTIONS", "detect_stack_use_after_return=1:handle_sigill=2", false),
            ("PWD", "/home/me", false),
            ("PATH", "/nix/store/9f86d081884c7d659a2f-clang/bin", false),
            ("DATA", "/usr:/data/9f86d081884c7d659a2f", false),
            ("DATA", "/9f86d081884c7d659a2f/a", true),
            ("SSH_AUTH_SOCK", "/usr", true),
            ("API_TOKEN", "1", true),
            ("db_password", "hunter2", true),
            ("GH_PAT", "x", true),
            ("DBPW", "x", true),
            ("AUTHORIZATION", "x", true),
            ("GIT_AUTHOR_NAME", "x", false),
            ("AUTHOR_TOKEN", "x", true),
            ("SSL_CERT_FILE", "/etc/ca.pem", false),
            ("GITHUB_SHA", "9f86d081884c7d659a2f", false),
            ("REPOSITORY_IS_PRIVATE", "true", false),
            ("DATABASE_URL", "postgres://me:hunter2@localhost/db", true),
            ("CONNECTION", "Server=a;Password=b", true),
            ("SETTINGS", r#"{"api_key": "b"}"#, true),
            ("OPTIONS", "-v --password hunter2", true),
            ("CURL", "-u me:hunter2", true),
            ("MODE", "ghp_abc", true),
            ("MODE", "9f86d081884c7d659a2f", true),
        ] {
            assert_eq!(looks_like_credential(name, value), expected, "{name}={value}");
        }
    }
}
