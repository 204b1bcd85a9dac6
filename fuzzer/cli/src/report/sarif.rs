//! Findings in SARIF 2.1.0, for code scanning services and editors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kraken_coverage::read_source;
use kraken_os::text::{one_line, shell_word};
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::languages::Language;
use kraken_workdir::{Finding, Frame, Severity, Signature};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::line_hash::line_hash;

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
    let path = path.strip_prefix(here).unwrap_or(path).components().collect::<PathBuf>();
    let scheme = if path.is_absolute() { "file://" } else { "" };
    json!({ "uri": format!("{scheme}{}", percent_encode(path.as_os_str().as_encoded_bytes(), ENCODED)) })
}

/// The path of the source file of `frame`.
fn source_of(frame: &Frame) -> PathBuf {
    Language::all()
        .find_map(|language| (language.find_source)(&frame.file))
        .unwrap_or(frame.file.clone().into())
}

fn location(frame: &Frame) -> Value {
    let mut location =
        json!({ "logicalLocations": [{ "name": one_line(&frame.function), "kind": "function" }] });
    if !frame.file.is_empty() {
        location["physicalLocation"] = json!({ "artifactLocation": artifact(&source_of(frame)) });
        if frame.line > 0 {
            location["physicalLocation"]["region"] = json!({ "startLine": frame.line });
        }
    }
    location
}

/// The rule of `finding`. A service takes the severity from the rule, so one that its kind alone does not give has its own.
fn rule_id(finding: &Finding) -> String {
    let kind = finding.details.kind.clone();
    let word = one_line(kind.word());
    let is_usual = Signature { kind, ..Signature::default() }.assessment().severity == finding.severity();
    if is_usual { word } else { format!("{word}/{}", finding.severity().word()) }
}

/// Describes the rule called `id`, which these `findings` have.
fn rule(id: &str, findings: &[&Finding]) -> Value {
    let weaknesses =
        findings.iter().map(|finding| format!("external/cwe/cwe-{:03}", finding.worst().assessment().cwe));
    let mut tags = BTreeSet::from_iter(weaknesses);
    let mut properties = json!({});
    // GitHub calls a score low up to 3.9, medium up to 6.9, and high up to 8.9.
    let scores = [(Severity::Low, "2.0"), (Severity::Medium, "5.5"), (Severity::High, "8.0")];
    if let Some((_, score)) = scores.into_iter().find(|(severity, _)| *severity == findings[0].severity()) {
        properties["security-severity"] = score.into();
        tags.insert("security".into());
    }
    properties["tags"] = json!(tags);
    json!({ "id": id, "shortDescription": message(findings[0].details.kind.word()), "properties": properties })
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
    let place = details.frames.iter().find(|frame| !frame.file.is_empty());
    let line_hash = place.and_then(|place| line_hash(&read_source(source_of(place).to_str()?)?, place.line));
    let line_hash = line_hash.unwrap_or_else(|| format!("{:.16}:1", name_of(finding.id.as_bytes())));
    let place = place.map(location);
    let frames: Vec<Value> =
        details.frames.iter().map(|frame| json!({ "location": location(frame) })).collect();
    json!({
        "ruleId": rule_id(finding),
        "level": "error",
        "message": message(&text),
        "locations": [place.unwrap_or_else(|| json!({ "physicalLocation": { "artifactLocation": input } }))],
        "stacks": [{ "frames": frames }],
        "attachments": [{ "artifactLocation": input }],
        "partialFingerprints": { "primaryLocationLineHash": line_hash, "krakenId/v1": finding.id },
        "occurrenceCount": details.hits.max(1),
        "properties": {
            "severity": finding.severity(),
            "firstSeen": details.first_seen,
            "reproduces": details.reproduces,
            "state": finding.record.state,
            "old": finding.record.is_old,
            "targets": finding.targets(),
            "builds": finding.builds(),
        },
    })
}

/// Makes a SARIF log with one result for each finding, and one rule for each kind and severity.
pub(crate) fn log(findings: &[&Finding]) -> Value {
    let mut by_rule = BTreeMap::<String, Vec<&Finding>>::new();
    findings.iter().for_each(|finding| by_rule.entry(rule_id(finding)).or_default().push(finding));
    let rules = Vec::from_iter(by_rule.iter().map(|(id, findings)| rule(id, findings)));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "Kraken", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "results": findings.iter().copied().map(result).collect::<Vec<_>>(),
        }],
    })
}
