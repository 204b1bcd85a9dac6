//! The commands that show a finding to someone who does not have Kraken.

use std::fmt::Write;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kraken_os::text::{command_line, shell_word};
use kraken_targets::conditions::Conditions;
use kraken_targets::config::Config;
use kraken_targets::facts::Features;
use kraken_targets::languages::go::Origin;
use kraken_targets::languages::{Language, PlainRun};
use kraken_targets::options::place_among;
use kraken_targets::spec::RunSpec;
use kraken_targets::{FailureKind, Kind, target_file};
use kraken_triage::dedup::module::Module;
use kraken_triage::typed_value;
use kraken_workdir::Finding;
use libafl_kraken::arguments::split;

/// The most bytes of input that are written out. An issue on GitHub has at most 65,536 characters.
const MAX_INPUT: usize = 24 << 10;
/// The most source files that are named.
const MAX_SOURCES: usize = 40;

/// `path` for a shell, from the current folder if it is below that.
fn word(path: impl AsRef<Path>) -> String {
    let path = std::path::absolute(path.as_ref()).unwrap_or(path.as_ref().into());
    let relative = path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(&path);
    shell_word(if relative == "" { ".".as_ref() } else { relative })
}

/// What follows the target on its command line, for inputs in the files `names`.
fn arguments(finding: &Finding, conditions: &Conditions, is_program: bool, names: &[String]) -> String {
    let (before, after) = conditions.arguments.split_at(place_among(&conditions.arguments));
    let own = [before, &finding.arguments(), after].concat();
    let own = own.iter().map(|argument| command_line(&[argument.replace("@@", &names[names.len() - 1])]));
    let rest = match finding.details.kind {
        _ if is_program && conditions.names_input() => String::new(),
        _ if is_program => "< input".into(),
        FailureKind::Timeout => format!("-timeout={} {}", conditions.timeout_seconds.ceil(), names.join(" ")),
        FailureKind::OutOfMemory => format!("-rss_limit_mb={} {}", conditions.rss_limit_mb, names.join(" ")),
        _ => names.join(" "),
    };
    Vec::from_iter(own.chain([rest])).join(" ").trim().into()
}

/// A script that writes the `input` of `finding`, builds its target and runs it.
pub(super) fn script(finding: &Finding, input: &[u8], config: &Config) -> String {
    let conditions = finding.conditions().unwrap_or_else(Conditions::none);
    let target = target_file::open(conditions.target.as_ref()).ok();
    let files = finding.details.frames.iter().map(|frame| frame.file.as_str());
    let language =
        target.as_ref().map_or_else(|| Language::of_sources(files), |target| target.facts.language);
    let is_program = target.as_ref().map_or(conditions.names_input(), |target| target.kind == Kind::Program);
    let is_from_script = target.as_ref().is_none_or(|target| target.facts.is_for_oss_fuzz);
    let go = target.as_ref().and_then(|target| target.facts.go.clone());
    let for_go_test =
        target.as_ref().filter(|_| go.as_ref().is_some_and(Origin::is_test)).and_then(|target| {
            typed_value::for_go_test(
                &conditions.restore(target.clone(), &RunSpec::default()).ok()?.replayer,
                input,
            )
        });
    let input = for_go_test.as_deref().unwrap_or(input);
    target.into_iter().for_each(|target| target.close());

    let mut inputs = Vec::from_iter(
        finding.earlier().into_iter().zip(1..).map(|(earlier, nth)| (format!("earlier{nth}"), earlier)),
    );
    inputs.push((
        conditions.input_file.as_ref().map_or_else(|| format!("input{}", conditions.suffix), word),
        split(input).0.into(),
    ));
    let mut text = String::new();
    if inputs.iter().map(|(_, input)| input.len() + 40).sum::<usize>() > MAX_INPUT {
        text += "# The input is too long for this page, and is attached.\n";
    } else {
        for (name, input) in &inputs {
            let lines = input.chunks(57).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n");
            _ = writeln!(text, "base64 -d > {name} <<'END'\n{}END", String::from_iter(lines));
        }
    }
    let compiled = || {
        Module::open(conditions.target.as_ref())
            .map(|module| module.sources())
            .filter(|all| all.len() <= MAX_SOURCES)
    };
    let sources = conditions
        .script
        .as_ref()
        .map(|script| [script.path.clone()].into())
        .or_else(compiled)
        .unwrap_or_default();
    let build_script = config.script.as_ref().filter(|_| is_from_script).map(|script| {
        [
            word(script),
            word(config.src.clone().unwrap_or_else(|| Path::new(".").join(script).with_file_name(""))),
        ]
    });
    let flags = match &finding.details.code {
        Some(code) if code.checks.contains("+-O0") => "-O0",
        _ if finding.report().contains("*** buffer overflow detected") => "-O2 -D_FORTIFY_SOURCE=2",
        _ if finding.report().contains("*** stack smashing detected") => "-O1 -fstack-protector-all",
        _ => "-O1",
    };
    let run = PlainRun {
        flags: flags.into(),
        name: shell_word(finding.targets().first().copied().unwrap_or("target").as_ref()),
        sanitizers: conditions
            .sanitizers
            .iter()
            .filter(|name| !name.starts_with("no-"))
            .map(|name| shell_word(name.as_ref()))
            .collect(),
        sources: sources.iter().map(word).collect(),
        build_script,
        features: conditions
            .features
            .iter()
            .flat_map(Features::arguments)
            .map(|word| shell_word(word.as_ref()))
            .collect(),
        go: go.map(|origin| Origin { folder: word(&origin.folder), ..origin }),
        is_program,
        arguments: arguments(
            finding,
            &conditions,
            is_program,
            &Vec::from_iter(inputs.into_iter().map(|(name, _)| name)),
        ),
    };
    text + &(language.plain_commands)(&run)
}
