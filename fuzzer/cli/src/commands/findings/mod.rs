//! `kraken findings` lists a campaign's findings. It can also recheck them, set one aside, and export their inputs.

mod drop_inputs;
mod export;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use kraken_os::text::one_line;
use kraken_targets::discovery::NamedBuilds;
use kraken_targets::usage_error::UsageError;
use kraken_triage::probe::Answer;
use kraken_triage::recheck::{Judgement, Rechecker};
use kraken_triage::typed_value;
use kraken_workdir::{Bisection, Finding, FindingState, KeptSignature, Signature, StateRecord};
use log::warn;
use serde_json::{Value, json};

use crate::args::run_args::RunArgs;
use crate::args::source::{Source, SourceArgs};
use crate::outcome::Outcome;
use crate::report::sarif;
use crate::ui::{current_folder_prefix, print_json, print_table, start_progress};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken findings work
  kraken findings work --sarif > findings.sarif
  kraken findings work --recheck
  kraken findings work --recheck sigfpe-0339
  kraken findings work --ignore sigfpe-0339 --reason 'see issue 12'
  kraken findings work --export tests/regressions
  kraken findings s3://bucket/campaign")]
#[command(group = clap::ArgGroup::new("action").conflicts_with_all(["json", "sarif", "recheck"]))]
/// The options of `kraken findings`.
pub(crate) struct Options {
    #[command(flatten)]
    source: SourceArgs,
    /// Only the findings that have these ids, or whose ids begin so
    #[arg(value_name = "ID", conflicts_with_all = ["ignore", "reopen", "drop_inputs"])]
    ids: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print SARIF 2.1.0, without those that are fixed or ignored, or that --recheck finds gone
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
    /// Run each finding's inputs on the target as it is now, and say which are gone
    #[arg(long)]
    recheck: bool,
    /// The target to recheck on, or a project's folder of targets [default: the one that showed each finding]
    #[arg(long, value_name = "PATH", requires = "recheck")]
    target: Option<PathBuf>,
    /// Set this finding aside, so that it fails no run
    #[arg(long, value_name = "ID", group = "action")]
    ignore: Option<String>,
    /// Why it is set aside
    #[arg(long, value_name = "TEXT", requires = "ignore")]
    reason: Option<String>,
    /// Make this finding open again
    #[arg(long, value_name = "ID", group = "action")]
    reopen: Option<String>,
    /// Write the inputs to this folder under readable names, for `kraken repro DIR`
    #[arg(long, value_name = "DIR", group = "action")]
    export: Option<PathBuf>,
    /// With --export, also write a C file whose `main` runs such inputs, for a build without Kraken
    #[arg(long, value_name = "FILE", requires = "export")]
    main: Option<PathBuf>,
    /// Delete all failing inputs, before others can read the work folder. The findings stay known
    #[arg(long, group = "action")]
    drop_inputs: bool,
    #[command(flatten)]
    run_args: RunArgs,
}

/// Prepares to run `findings` again.
fn rechecker(options: &Options, source: &Source, findings: &[Finding]) -> Result<Rechecker> {
    let named = options.target.as_deref();
    let latest = source.stand_in(named)?;
    let by_name = named.filter(|named| named.is_dir() || source.is_project());
    let mut rechecker =
        Rechecker::new(latest.filter(|_| by_name.is_none()), options.run_args.choices(named)?);
    rechecker.named = by_name.map(NamedBuilds::of).transpose()?;
    if named.is_none() {
        findings
            .iter()
            .filter_map(Finding::conditions)
            .try_for_each(|conditions| kraken_builder::restore(&conditions))?;
    }
    rechecker.check_target(findings).map(|()| rechecker)
}

/// Rechecks each of `findings`, and shows the progress.
fn recheck_all(options: &Options, source: &Source, findings: &[Finding]) -> Result<Vec<Judgement>> {
    let mut rechecker = rechecker(options, source, findings).map_err(UsageError)?;
    let mut progress = start_progress("findings rechecked", findings.len());
    let recheck = |(finding, done)| {
        let judgement = rechecker.recheck(finding);
        progress.set(done);
        judgement
    };
    Ok(findings.iter().zip(1..).map(recheck).collect())
}

/// Warns of all that the `rechecks` of `findings` could not prove, and says how the command ends.
fn conclude(findings: &[Finding], rechecks: &[Judgement]) -> Result<Outcome> {
    BTreeSet::from_iter(rechecks.iter().flat_map(|judgement| &judgement.staleness))
        .iter()
        .for_each(|warning| warn!("{warning}"));
    let mut unknown = 0;
    let mut outcome = Outcome::Clean;
    for (finding, judgement) in findings.iter().zip(rechecks) {
        let counts = finding.record.state != FindingState::Ignored;
        match judgement.answer() {
            Answer::Unknown(reason) => {
                warn!("it is unknown whether {} is gone: {reason}", finding.id);
                unknown += usize::from(counts);
            }
            Answer::Present(_) | Answer::Other(_) if counts => outcome = Outcome::Finding,
            _ => {}
        }
    }
    ensure!(
        unknown == 0 || outcome == Outcome::Finding,
        "{unknown} of {} findings could not be judged",
        findings.len()
    );
    Ok(outcome)
}

fn input_len(finding: &Finding) -> u64 {
    std::fs::metadata(finding.path.join("input")).map_or(0, |file| file.len())
}

fn to_json(finding: &Finding, rechecked: Option<&Judgement>) -> Value {
    let details = &finding.details;
    let path = |name: &str| finding.path.join(name).to_string_lossy().into_owned();
    let Bisection { introduced, fixed, .. } = Bisection::of(finding);
    let signature = |kept: &KeptSignature| {
        let Signature { kind, access, class, frames, freed_by, .. } = &kept.signature;
        let input = finding.inputs_of(kept).first().map(|(name, _)| path(name));
        json!({ "kind": kind, "access": access, "class": class, "frames": frames, "freed_by": freed_by, "input": input })
    };
    json!({
        "id": finding.id,
        "kind": details.kind,
        "severity": finding.severity(),
        "cwe": finding.worst().assessment().cwe,
        "access": finding.worst().access,
        "cause": details.cause,
        "message": details.message,
        "frames": details.frames,
        "hits": details.hits,
        "first_seen": details.first_seen,
        "reproduces": details.reproduces,
        "input": path("input"),
        "size": input_len(finding),
        "arguments": finding.arguments(),
        "value": typed_value::saved(finding),
        "report": path("report.txt"),
        "recheck": rechecked.map(|judgement| judgement.answer().word()),
        "state": finding.record.state,
        "reason": finding.record.reason,
        "old": finding.record.is_old,
        "generated_harness": finding.is_from_generated_harness(),
        "targets": finding.targets(),
        "builds": finding.builds(),
        "recheck_note": rechecked.and_then(|judgement| judgement.answer().why_unknown()),
        "evidence": rechecked.map(Judgement::evidence).or(finding.record.evidence.clone()),
        "revision": details.code.as_ref().and_then(|code| code.revision.as_ref()),
        "introduced": introduced,
        "fixed": fixed,
        "signatures": Vec::from_iter(finding.signatures.iter().map(signature)),
    })
}

/// The start of a typed `value`, on one line.
fn abridged(value: &str) -> String {
    const MAX_CHARS: usize = 80;
    let line = Vec::from_iter(value.lines().map(str::trim)).join(" ");
    line.char_indices().nth(MAX_CHARS).map_or(line.clone(), |(end, _)| format!("{}...", &line[..end]))
}

fn row(
    finding: &Finding,
    all: &[Finding],
    rechecked: Option<&Judgement>,
    shows_targets: bool,
) -> [String; 8] {
    let details = &finding.details;
    let here = current_folder_prefix();
    let place = finding.place(finding.distinguishing_frames(all), |frame| {
        frame.to_string().replace(&format!(" at {here}"), " at ")
    });
    let place = place
        + &finding.record.reason.as_ref().map(|reason| format!(" (ignored: {reason})")).unwrap_or_default();
    let place = place
        + &typed_value::saved(finding).map(|value| format!(", on {}", abridged(&value))).unwrap_or_default();
    let state = match rechecked.map(Judgement::answer) {
        Some(Answer::Other(other)) => format!("changed to {}", other.id),
        answer => answer.map_or(finding.recurrence(), Answer::word).into(),
    };
    [
        finding.id.clone(),
        finding.severity_in_words(),
        finding.state_in_words(),
        details.hits.to_string(),
        if finding.has_inputs() { input_len(finding).to_string() } else { "dropped".into() },
        details.first_seen.clone(),
        state,
        if shows_targets { format!("{place}; shown by {}", finding.sightings_in_words()) } else { place },
    ]
}

/// Prints the findings as a table, as JSON or as SARIF.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let (mut source, first_id) = options.source.open_or_name()?;
    for (name, state) in [(&options.ignore, FindingState::Ignored), (&options.reopen, FindingState::Open)] {
        if let Some(name) = name {
            let finding = source.finding(name).map_err(UsageError)?;
            source.set_state(&finding, &StateRecord::new(state, options.reason.clone()))?;
            let signatures = finding.signatures.len();
            let rest =
                if signatures > 1 { format!(", with its {signatures} signatures") } else { String::new() };
            log::info!("{} is now {}{rest}", finding.id, state.word());
            return Ok(Outcome::Clean);
        }
    }
    if options.drop_inputs {
        let Source::Folder(workspace) = source else {
            bail!(UsageError(anyhow!("--drop-inputs takes a work folder")))
        };
        return drop_inputs::run(&workspace, &options.run_args.choices(None).map_err(UsageError)?)
            .map(|()| Outcome::Clean);
    }
    let mut findings = source.findings()?;
    let chosen =
        first_id.iter().chain(&options.ids).map(|name| source.finding(name).map(|finding| finding.id));
    let chosen = chosen.collect::<Result<BTreeSet<_>>>().map_err(UsageError)?;
    findings.retain(|finding| chosen.is_empty() || chosen.contains(&finding.id));
    // Scripts may rely on the order in JSON, in which the oldest comes first.
    if !options.json {
        Finding::sort_by_urgency(&mut findings);
    }
    if let Some(folder) = &options.export {
        // A store names no target, and that of a work folder may have gone.
        let rechecker = rechecker(options, &source, &findings).ok();
        export::export(&findings, rechecker, folder, source.is_project())?;
        return options.main.as_deref().map_or(Ok(()), export::write_main).map(|()| Outcome::Clean);
    }
    let rechecks = if options.recheck { recheck_all(options, &source, &findings)? } else { Vec::new() };
    let entries = findings.iter().enumerate().map(|(nth, finding)| (finding, rechecks.get(nth)));
    if options.json {
        print_json(&entries.map(|(finding, rechecked)| to_json(finding, rechecked)).collect())?;
    } else if options.sarif {
        let left = entries
            .filter(|(finding, rechecked)| match rechecked.map(Judgement::answer) {
                Some(Answer::Gone) => false,
                Some(Answer::Present(_)) => finding.record.state != FindingState::Ignored,
                _ => finding.record.state.is_open(),
            })
            .map(|(finding, _)| finding);
        print_json(&sarif::log(&left.collect::<Vec<_>>()))?;
    } else if findings.is_empty() {
        writeln!(stdout(), "no findings")?;
    } else {
        let head = [
            "ID",
            "SEVERITY",
            "STATE",
            "HITS",
            "BYTES",
            "FIRST SEEN",
            if options.recheck { "NOW" } else { "REPRODUCES" },
            "WHERE",
        ];
        let sightings =
            || findings.iter().flat_map(|finding| &finding.seen_in).map(|seen| (&seen.target, &seen.build));
        let shows_targets = source.is_project() || sightings().min() != sightings().max();
        print_table(
            head,
            entries.map(|(finding, rechecked)| row(finding, &findings, rechecked, shows_targets)),
        )?;
        let generated = findings.iter().filter(|finding| finding.is_from_generated_harness()).count();
        if generated > 0 {
            log::info!("the harness of {generated} of these is {}", kraken_targets::facts::GENERATED);
        }
        if options.recheck {
            for (finding, judgement) in
                findings.iter().zip(&rechecks).filter(|(_, one)| one.answer().why_unknown().is_none())
            {
                writeln!(stdout(), "{}", one_line(&format!("{}: {}", finding.id, judgement.evidence())))?;
            }
            let gone = rechecks.iter().filter(|rechecked| matches!(rechecked.answer(), Answer::Gone)).count();
            writeln!(stdout(), "{gone} of {} gone", rechecks.len())?;
        }
    }
    conclude(&findings, &rechecks)
}
