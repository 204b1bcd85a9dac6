//! Findings in SARIF 2.1.0, for code scanning services and editors.

use std::collections::BTreeSet;
use std::path::Path;

use kraken_os::text::{one_line, shell_word};
use kraken_workdir::{Finding, Frame};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

/// The bytes of a path that are percent-encoded in a URI.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Makes a SARIF message. It escapes square brackets, which would make a link, and braces, which would make a
/// placeholder.
fn message(text: &str) -> Value {
    let escape = |c: char| match c {
        '[' | ']' | '\\' => format!("\\{c}"),
        '{' | '}' => format!("{c}{c}"),
        _ => c.into(),
    };
    json!({ "text": one_line(text).chars().map(escape).collect::<String>() })
}

/// Makes the SARIF location of a file. Services match a file by its path within the repository, which is taken to
/// be the current folder.
fn artifact(path: &Path) -> Value {
    let here = std::env::current_dir().unwrap_or_default();
    let path = path.strip_prefix(here).unwrap_or(path).components().collect::<std::path::PathBuf>();
    let scheme = if path.is_absolute() { "file://" } else { "" };
    json!({ "uri": format!("{scheme}{}", percent_encode(path.as_os_str().as_encoded_bytes(), ENCODED)) })
}

fn location(frame: &Frame) -> Value {
    let mut location =
        json!({ "logicalLocations": [{ "name": one_line(&frame.function), "kind": "function" }] });
    if !frame.file.is_empty() {
        location["physicalLocation"] = json!({ "artifactLocation": artifact(frame.file.as_ref()) });
        if frame.line > 0 {
            location["physicalLocation"]["region"] = json!({ "startLine": frame.line });
        }
    }
    location
}

fn result(finding: &Finding) -> Value {
    let details = &finding.details;
    let input = artifact(&finding.path.join(if finding.has_inputs() { "input" } else { "finding.json" }));
    let text = format!(
        "{}: {}. See it with: kraken repro {}",
        finding.title(),
        details.message,
        shell_word(&finding.path)
    );
    // Some services refuse a result that is in no file.
    let place = details.frames.iter().find(|frame| !frame.file.is_empty()).map(location);
    let frames: Vec<Value> =
        details.frames.iter().map(|frame| json!({ "location": location(frame) })).collect();
    json!({
        "ruleId": one_line(details.kind.word()),
        "level": "error",
        "message": message(&text),
        "locations": [place.unwrap_or_else(|| json!({ "physicalLocation": { "artifactLocation": input } }))],
        "stacks": [{ "frames": frames }],
        "attachments": [{ "artifactLocation": input }],
        "partialFingerprints": { "krakenId/v1": finding.id },
        "occurrenceCount": details.hits.max(1),
        "properties": {
            "firstSeen": details.first_seen,
            "reproduces": details.reproduces,
            "state": finding.record.state,
            "old": finding.record.is_old,
            "targets": finding.targets(),
            "builds": finding.builds(),
        },
    })
}

/// Makes a SARIF log with one result for each finding, and one rule for each kind.
pub(crate) fn log(findings: &[&Finding]) -> Value {
    let kinds: BTreeSet<&str> = findings.iter().map(|finding| finding.details.kind.word()).collect();
    let rule = |kind: &str| json!({ "id": one_line(kind), "shortDescription": message(kind) });
    let rules: Vec<Value> = kinds.into_iter().map(rule).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "Kraken", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "results": findings.iter().copied().map(result).collect::<Vec<_>>(),
        }],
    })
}
